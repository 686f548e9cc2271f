"""PASCAL VOC: an XML file an image, with boxes as inclusive pixel numbers."""

import re
from collections.abc import Container, Iterator
from functools import partial
from typing import Any

from lxml import etree

from rpnprep.datasets.folders import Layout, list_folders
from rpnprep.datasets.formats.values import check_count, flag, number, side
from rpnprep.datasets.record import DIFFICULT, ORDINARY, Annotation, Label
from rpnprep.errors import Rejection
from rpnprep.limits import MAX_OBJECTS

Element = Any  # lxml ships no types

LAYOUT = Layout(
    format="voc",
    suffix=".xml",
    wrapper="VOCdevkit",
    annotations=("Annotations/xmls", "Annotations", "xmls"),
    pictures=("JPEGImages", "images", "PNGImages", "imgs"),
    split_lists=("ImageSets/Main", "ImageSets"),
)
list_images = partial(list_folders, LAYOUT)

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


def named_pictures(content: bytes) -> list[str]:
    """The file names in <filename> and <path>, without the folders of the annotator's machine."""
    fields = {child.tag.lower(): child.text for child in _document(content)}
    paths = filter(None, (fields.get("filename"), fields.get("path")))
    return [re.split(r"[/\\]", path.strip())[-1] for path in paths]


def names_only(content: bytes, known: Container[str]) -> bool:
    """Whether a glance, far cheaper than parsing, proves that every object's name is in `known`."""
    names = LEADING_NAME.findall(content)
    if not names or len(names) != content.lower().count(b"<object"):
        return False
    return all(name.decode() in known for name in names)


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
    names, boxes, kind = [], [], ORDINARY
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
    if next(element.iter("{*}bndbox"), None) is not None:
        where = f"line {element.sourceline}: <{element.tag:.100}>"
        raise Rejection("malformed", f"{where} holds a <bndbox>, but only <annotation><object> may")
