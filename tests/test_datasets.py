import gzip
import hashlib
import io
import struct
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from typer.testing import CliRunner

from deepvis.cli import app
from deepvis.toolbox import datasets, profiles


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback server that stands in for every source. `offer` registers files and how they are answered."""
    answers, requests = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            status, body, length = answers[self.path]
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def offer(name, files, answer=None, **source):
        answers.update({f"/{file}": answer or (200, body, len(body)) for file, body in files.items()})
        site = f"http://127.0.0.1:{httpd.server_port}"
        checksums = {f"{site}/{file}": "md5:" + hashlib.md5(body).hexdigest() for file, body in files.items()}
        datasets.SOURCES[name] = datasets.Source(checksums, **source)
        return requests

    monkeypatch.setattr(datasets, "SOURCES", {})
    monkeypatch.setenv("DEEPVIS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DEEPVIS_DATA", raising=False)
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield offer
        httpd.shutdown()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return buffer.getvalue()


def tarred(names, mode):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name in names:
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    return buffer.getvalue()


SCENES = {"scenes.zip": zipped({"coast/1.jpg": b"", "street/1.jpg": b""})}


def test_mnist_is_fetched_once_and_parsed(server):
    images = gzip.compress(struct.pack(">4i", 0x803, 2, 28, 28) + bytes([255] + [0] * 1567))
    labels = gzip.compress(struct.pack(">2i", 0x801, 2) + bytes([7, 1]))
    kinds = {"images-idx3": images, "labels-idx1": labels}
    files = {f"{part}-{kind}-ubyte.gz": body for part in ("train", "t10k") for kind, body in kinds.items()}
    requests = server("mnist", files)
    for _ in range(2):
        digits = datasets.mnist()
    assert (digits.x_test.shape, digits.x_test[0, 0], digits.y_train.tolist()) == ((2, 784), 1, [7, 1])
    assert len(requests) == 4


def test_archives_are_unwrapped_down_to_the_classes(server):
    inner = tarred(["101/ant/1.jpg", "101/bee/1.jpg"], "w:gz")
    outer = zipped({"caltech/101.tar.gz": inner, "caltech/notes.txt": b"", "__MACOSX/caltech/._101.tar.gz": b""})
    server("nested", {"nested.zip": outer}, inner_archive="101.tar.gz")
    server("tar", {"plain.tar": tarred(["256/ant/1.jpg", "256/bee/1.jpg"], "w")})
    for name in ("nested", "tar"):
        assert datasets.labelled_images(name).labels.tolist() == ["ant", "bee"]


@pytest.mark.parametrize("answer", [(200, b"<html>", 6), (200, b"PK", 5000), (403, b"", 0), (404, b"", 0)])
def test_a_failed_download_keeps_nothing_and_a_copy_by_hand_works(answer, server, tmp_path):
    server("scenes", SCENES, answer)
    with pytest.raises(datasets.DownloadError, match="by hand") as caught:
        datasets.locate("scenes")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    place = tmp_path / "cache" / "downloads" / "scenes.zip"
    assert str(place) in str(caught.value)
    place.write_bytes(SCENES["scenes.zip"])
    assert datasets.labelled_images("scenes").labels.tolist() == ["coast", "street"]


def test_the_data_folder_comes_first_and_is_never_written(server, tmp_path, monkeypatch):
    requests = server("scenes", SCENES)
    server("other", SCENES)
    (tmp_path / "data" / "scenes").mkdir(parents=True)
    monkeypatch.setenv("DEEPVIS_DATA", str(tmp_path / "data"))
    assert (datasets.locate("scenes"), requests) == (tmp_path / "data" / "scenes", [])
    assert datasets.locate("other") == tmp_path / "cache" / "other"
    monkeypatch.setenv("DEEPVIS_DATA", str(tmp_path / "typo"))
    with pytest.raises(FileNotFoundError, match="DEEPVIS_DATA"):
        datasets.locate("scenes")


def test_profiles(monkeypatch):
    monkeypatch.delenv("DEEPVIS_PROFILE", raising=False)
    assert not profiles.current_profile().real_data
    monkeypatch.setenv("DEEPVIS_PROFILE", "full")
    assert profiles.current_profile().real_data
    monkeypatch.setenv("DEEPVIS_PROFILE", "ful")
    with pytest.raises(ValueError, match="quick, full"):
        profiles.current_profile()


@pytest.mark.parametrize("answer", [(200, b"<html>", 6), (200, b"PK", 5000), (403, b"", 0), (404, b"", 0)])
def test_the_command_reports_a_failed_download(answer, server, tmp_path):
    server("mnist", {"train-images-idx3-ubyte.gz": b"digits"}, answer)
    result = CliRunner().invoke(app, ["reproduce", "mnist-probe", "--out", str(tmp_path)], catch_exceptions=False)
    assert result.exit_code == 1
    assert f"by hand and save it as {tmp_path / 'cache'}" in result.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("wrapper", ["", "101_ObjectCategories", "caltech-101/101_ObjectCategories"])
def test_manually_unpacked_archive_gives_its_classes(wrapper, tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPVIS_DATA", str(tmp_path))
    for name in (f"{wrapper}/ant/1.jpg", f"{wrapper}/bass/1.jpg", "/Annotations/ant/1.mat"):
        (path := tmp_path / "caltech-101" / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert datasets.labelled_images("caltech-101").labels.tolist() == ["ant", "bass"]


def test_data_set_with_one_class_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPVIS_DATA", str(tmp_path))
    (tmp_path / "caltech-101/images").mkdir(parents=True)
    (tmp_path / "caltech-101/images/1.jpg").touch()
    with pytest.raises(ValueError, match="only \\['images'\\]"):
        datasets.labelled_images("caltech-101")
