import functools
import hashlib
import http.server
import io
import pickle
import threading

import numpy as np
import pytest
from PIL import Image

from driftbus_lab.shift import archive, cifar
from driftbus_lab.shift.image_set import load_images
from driftbus_shared.errors import DriftbusError, UserError
from tests.shift.generated import COLOURS, image_files, png, write_archive, write_folder


@pytest.mark.parametrize("name", ["set.tar", "set.tar.gz", "set.tar.xz", "set.tar.bz2"])
def test_an_archive_in_any_order_equals_the_folder(tmp_path, name):
    files = image_files()
    folder = load_images(write_folder(tmp_path / "set", files), 8)
    nested = {f"./top/{path}": files[path] for path in reversed(files)}
    packed = load_images(write_archive(tmp_path / name, nested), 8)
    assert packed.classes == folder.classes == ("blue", "green", "red")
    np.testing.assert_array_equal(packed.train.pixels, folder.train.pixels)
    assert packed.train.labels.tolist() == [0, 1, 2] * 4
    np.testing.assert_allclose(packed.test.pixels[2].mean((1, 2)), COLOURS["red"], atol=6)


def test_unreadable_files_are_counted_and_hidden_ones_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_BYTES", 2000)
    bad = {
        "train/red/cut.png": png(COLOURS["red"])[:80],
        "train/red/empty.jpg": b"",
        "train/red/huge.png": png(COLOURS["red"], (64, 64)),
    }
    files = image_files() | bad | {"train/red/.DS_Store": b"x", "README": b"x"}
    for source in write_folder(tmp_path / "set", files), write_archive(tmp_path / "s.tar", files):
        images = load_images(source, 8)
        assert images.skipped == list(bad)
        assert len(images.train.labels) == 12


def test_an_archive_neither_writes_nor_follows_links(tmp_path):
    outside = tmp_path / "outside.png"
    outside.write_bytes(png(COLOURS["red"]))
    files = image_files() | {"../train/red/up.png": png(COLOURS["red"])}
    (tmp_path / "in").mkdir()
    path = write_archive(tmp_path / "in/set.tar", files, {"train/red/link.png": outside})
    images = load_images(path, 8)
    assert images.skipped == ["train/red/link.png"]
    assert {file.name for file in tmp_path.rglob("*")} == {"in", "set.tar", "outside.png"}


def test_other_sizes_and_depths_are_converted(tmp_path):
    Image.fromarray(np.full((8, 8), 0x8000, np.uint16)).save(deep := io.BytesIO(), "PNG")
    extra = {"test/blue/!deep.png": deep.getvalue(), "test/red/wide.png": png((9, 9, 9), (30, 11))}
    images = load_images(write_folder(tmp_path, image_files() | extra), 8)
    assert (images.resized, images.test.pixels.shape) == (1, (8, 3, 8, 8))
    assert (images.test.pixels[0] == 128).all()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("set.tar.xz", lambda data: data[: len(data) // 2]),
        ("set.tar.gz", lambda data: data[:-8] + bytes(4) + data[-4:]),  # only the CRC is wrong
        ("set.tar", lambda data: data[: 15 * 1024]),  # exactly between two members
        ("set.tar", lambda data: data[: 15 * 1024] + b"?" * 512 + data[15 * 1024 + 512 :]),
        ("set.tar", lambda data: b"no archive"),
        ("set.tar", lambda data: b""),
    ],
)
def test_a_damaged_archive_is_refused(tmp_path, name, damage):
    path = write_archive(tmp_path / name, image_files())
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match="is damaged"):
        load_images(path, 8)


@pytest.mark.parametrize(
    ("dropped", "message"),
    [
        (("test/",), "has no test images"),
        (("train/red",), "the test class 'red' has no training images"),
        (("train/red", "train/blue"), "only the class 'green'"),
    ],
)
def test_an_incomplete_set_is_refused(tmp_path, dropped, message):
    files = {name: data for name, data in image_files().items() if not name.startswith(dropped)}
    with pytest.raises(UserError, match=message):
        load_images(write_folder(tmp_path, files), 8)


def python_2_batch(pixels, labels):
    """As the official files were pickled: protocol 2, with byte strings as `str`."""

    def text(data):
        return b"T" + len(data).to_bytes(4, "little") + data

    return b"".join(
        [
            b"\x80\x02}(" + text(b"data"),
            b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R",
            b"(K\x01K"
            + bytes([len(labels)])
            + b"M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R",
            b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
            b"\x89" + text(pixels.tobytes()) + b"tb",
            text(b"labels") + b"](" + b"".join(b"K" + bytes([y]) for y in labels) + b"eu.",
        ]
    )


def test_both_official_formats_are_read(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (10, 3, 32, 32), np.uint8)
    labels = list(range(9, -1, -1))
    binary = b"".join(bytes([y]) + x.tobytes() for x, y in zip(pixels, labels, strict=True))
    for suffix, batch in ((".bin", binary), ("", python_2_batch(pixels, labels))):
        files = {f"cifar/{name}{suffix}": batch for name in ("data_batch_1", "test_batch")}
        images = load_images(write_archive(tmp_path / "cifar.tar.gz", files))
        assert images.classes == cifar.CLASSES
        np.testing.assert_array_equal(images.train.pixels, pixels[::-1])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test_batch", pickle.dumps(print), "refers to builtins.print"),
        ("test_batch.bin", bytes(3000), "not a whole CIFAR-10 batch"),
        ("test_batch.bin", b"\x0a" + bytes(3072), "label outside"),
    ],
    ids=["code", "cut", "label"],
)
def test_a_bad_batch_is_refused(name, content, message):
    with pytest.raises(UserError, match=message):
        cifar.read_batch(name, content)


def test_a_download_is_kept_only_with_the_right_checksum(tmp_path):
    served = write_folder(tmp_path / "served", {"set.tar.gz": b"content"})
    (cache := tmp_path / "cache").mkdir()
    right = hashlib.sha256(b"content").hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/set.tar.gz"
        with pytest.raises(DriftbusError, match="checksum"):
            cifar.download(cache, url, "0" * 64)
        with pytest.raises(DriftbusError, match=r"cannot download .* 404"):
            cifar.download(cache, f"{url}.gone", right)
        assert not any(cache.iterdir())
        (cache / "set.tar.gz").write_bytes(b"cont")
        assert cifar.download(cache, url, right).read_bytes() == b"content"
        (served / "set.tar.gz").unlink()
        assert cifar.download(cache, url, right).read_bytes() == b"content"
        server.shutdown()
