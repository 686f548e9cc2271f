"""PASCAL VOC: an XML file per image, with boxes as inclusive pixel numbers."""

import re
from collections.abc import Container, Iterator
from typing import Any

from lxml import etree

from rpnprep.datasets.formats.by_name import NamingLayout
from rpnprep.datasets.formats.values import check_count, flag, number, side
from rpnprep.datasets.picture_search import PICTURE_FOLDERS
from rpnprep.datasets.types import Annotation, Label
from rpnprep.errors import Rejection
from rpnprep.ops.ground_truth import DIFFICULT, ORDINARY
from rpnprep.support.limits import MAX_OBJECTS

Element = Any  # lxml ships no types

STATES_SIZE = True
VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)

# libxml2 itself refuses elements nested more than 256 deep.
PARSER = etree.XMLParser(
    resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True, collect_ids=False
)
COUNT_BOXES = etree.XPath("count(*/*[translate(name(), 'BNDOX', 'bndox') = 'bndbox'])")
CORNERS = ("xmin", "ymin", "xmax", "ymax")
LEADING_NAME = re.compile(rb"<object>\s*<name>([ -%'-;=-~]+)</name>")  # printable ASCII without & and <


def parse(content: bytes, context: bytes) -> Annotation:
    size = 0.0, 0.0
    labels: list[Label] = []
    root = _document(content)
    if len(content) > MAX_OBJECTS:  # a shorter file cannot hold too many
        check_count(int(COUNT_BOXES(root)))
    for child in root:
        tag = child.tag.lower()
        if tag == "object":
            labels += _labels(child, len(labels) + 1)
        elif tag == "size":
            fields = _fields(child)
            size = side(fields.get("width"), "the width"), side(fields.get("height"), "the height")
        elif len(child):
            _refuse_hidden_boxes(child)
    return Annotation(size, labels, "pixel_numbers")


class _Layout(NamingLayout):
    title = "VOC"
    suffix = ".xml"
    states_size = STATES_SIZE
    wrapper = "VOCdevkit"
    annotations = "Annotations/xmls", "Annotations", "xmls", "labels"
    pictures = "JPEGImages", *PICTURE_FOLDERS
    split_lists = "ImageSets/Main", "ImageSets"
    usual_classes = VOC_CLASSES
    parse = staticmethod(parse)

    def prefix(self, folder: str) -> str:
        """2007 for VOC2007."""
        return re.sub(r"(?i)^voc(?=\d{4}$)", "", folder)

    def spelled_out(self, split: str) -> str:
        """`07` is 2007's trainval."""
        return f"20{split[-2:]}_trainval" if re.fullmatch(r"(20)?\d\d", split) else split

    def named_pictures(self, content: bytes) -> list[str]:
        try:
            fields = {child.tag.lower(): (child.text or "").strip() for child in _document(content)}
        except Rejection:
            return []
        name = fields.get("filename")
        in_folder = name and fields.get("folder") and f"{fields['folder']}/{name}"
        return list(filter(None, (name, fields.get("path"), in_folder)))

    def has_only(self, content: bytes, known: Container[str]) -> bool:
        """This spares nearly every file a parse that takes several times as long."""
        names = LEADING_NAME.findall(content)
        if not names or len(names) != content.lower().count(b"<object"):
            return False
        return all(name.decode() in known for name in names)


locate = _Layout().locate


def _document(content: bytes) -> Element:
    if not content.strip(b"\0 \t\r\n"):
        raise Rejection("malformed", f"the file is {'all NUL bytes' if 0 in content else 'empty'}")
    try:
        root = etree.fromstring(content.lstrip(), PARSER)
    except etree.XMLSyntaxError as error:
        if error.code == etree.ErrorTypes.ERR_NO_MEMORY:
            raise MemoryError("while parsing XML") from None
        raise Rejection("malformed", f"not well-formed XML: {' '.join(error.msg.split()):.200}") from None
    doctype = root.getroottree().docinfo.internalDTD
    if doctype is not None and (doctype.entities() or next(root.iter(etree.Entity), None) is not None):
        raise Rejection("malformed", "it uses XML entities, which are never expanded")
    if root.tag.lower() != "annotation":
        raise Rejection("malformed", f"the outermost element is <{root.tag:.100}>, not VOC's <annotation>")
    return root


def _fields(element: Element) -> dict[str, str | None]:
    fields = {child.tag.lower(): child.text for child in element}
    if len(fields) != len(element):
        raise Rejection("malformed", f"line {element.sourceline}: <{element.tag}> holds a tag twice")
    return fields


def _labels(element: Element, position: int) -> Iterator[Label]:
    """An <object>'s own boxes: some tools put all those of one class into one. A <part>'s do not count."""
    names = []
    boxes = []
    kind = ORDINARY
    for child in element:
        tag = child.tag.lower()
        if tag == "name":
            names.append(child.text or "")
        elif tag == "bndbox":
            boxes.append(_fields(child))
        elif tag == "difficult":
            kind = DIFFICULT if flag(child.text, f"object {position}: difficult") else ORDINARY
        elif tag != "part" and len(child):
            _refuse_hidden_boxes(child)
    if len(names) != 1:
        raise Rejection("malformed", f"object {position} has {len(names) or 'no'} <name> tags")
    if not boxes:
        raise Rejection("malformed", f"object {position} ({names[0].strip():.60}) has no <bndbox>")
    for nth, fields in enumerate(boxes, position):
        x1, y1, x2, y2 = [number(fields.get(corner), f"object {nth}: {corner}") for corner in CORNERS]
        yield Label(names[0], (x1, y1, x2, y2), kind)


def _refuse_hidden_boxes(element: Element) -> None:
    """Skipping an unknown element that holds boxes would silently turn its objects into background."""
    if any(each.tag.rpartition("}")[2].lower() == "bndbox" for each in element.iter()):
        where = f"line {element.sourceline}: <{element.tag:.100}>"
        raise Rejection("malformed", f"{where} holds a <bndbox>, but only <annotation><object> may")
