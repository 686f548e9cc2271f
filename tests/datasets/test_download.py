import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rpnprep.datasets.download import Archive, download_voc
from rpnprep.errors import RpnprepError
from tests.datasets.builders import read, thing, xml


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts an archive of one image on a loopback server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = tmp_path / "served"
    served.mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def archive(year, split, extra=None):
        name = f"{year}-{split}"
        files = {f"Annotations/{name}.xml": xml(thing()), f"ImageSets/Main/{split}.txt": name} | (extra or {})
        with tarfile.open(served / f"{name}.tar", "w") as tar:
            for path, text in files.items():
                member = tarfile.TarInfo(f"VOCdevkit/{year}/{path}")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        digest = hashlib.md5((served / f"{name}.tar").read_bytes()).hexdigest()
        return Archive(year, f"http://127.0.0.1:{server.server_port}/{name}.tar", f"md5:{digest}")

    yield archive
    server.shutdown()
    server.server_close()


def test_the_download_is_a_devkit_and_is_not_repeated(tmp_path, publish):
    archives = [publish("VOC2007", "trainval"), publish("VOC2007", "test"), publish("VOC2012", "trainval")]
    devkit = download_voc(tmp_path / "data", archives)
    assert list((tmp_path / "data").iterdir()) == [devkit]
    assert list(read(devkit).records) == ["VOC2007-trainval", "VOC2012-trainval"]
    edited = devkit / "VOC2007/Annotations/VOC2007-test.xml"
    edited.write_text(xml())
    download_voc(tmp_path / "data", archives)
    assert read(devkit, split="test").record.boxes == []


@pytest.mark.parametrize(("field", "words"), [("checksum", "does not match"), ("url", "404")])
def test_a_failed_download_leaves_no_devkit_and_keeps_what_arrived(tmp_path, publish, field, words):
    first, second = publish("VOC2007", "trainval"), publish("VOC2007", "test")
    with pytest.raises(RpnprepError, match=words):
        download_voc(tmp_path / "data", [first, second._replace(**{field: getattr(second, field) + "0"})])
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["VOC2007-trainval.tar"]
    (tmp_path / "served/VOC2007-trainval.tar").unlink()
    assert len(read(download_voc(tmp_path / "data", [first, second]), split="all").records) == 2


def test_a_member_cannot_land_outside(tmp_path, publish):
    with pytest.raises(RpnprepError, match="outside the destination"):
        download_voc(tmp_path / "data", [publish("VOC2007", "test", {"../../../escaped": "x"})])
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["VOC2007-test.tar"]
