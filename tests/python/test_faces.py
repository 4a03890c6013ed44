"""The face detector beside facenet-pytorch, and on the pictures that people have."""

import os
import pickle

import numpy as np
import pytest
import torch
from facenet import load_mtcnn
from PIL import ExifTags, Image, ImageOps
from safetensors.torch import load_file
from support import BUILD, MODELS, PRECISIONS, ROOT, compare_with_pytorch, distance, output_of, refusal_of

PROGRAM = BUILD / "examples/faces/faces"
WEIGHTS = MODELS / "mtcnn.safetensors"
PORTRAIT = Image.open(MODELS / "astronaut.png")
GREEN, RED = (0, 255, 0), (255, 0, 0)


@pytest.fixture(scope="module")
def original():
    return load_mtcnn()


@pytest.fixture
def detect(tmp_path):
    """Saves a picture, and gives the boxes with their scores, and the picture that the program wrote."""

    def detect(picture, name="in.png", precision="f32", **saving):
        picture.save(tmp_path / name, **saving)
        printed = output_of(PROGRAM, "--precision", precision, WEIGHTS, tmp_path / name, tmp_path / "out.png")
        lines = printed.decode().splitlines()
        rows = [[float(word) for word in line.split()] for line in lines if line[0] == " " and "left" not in line]
        assert f": {len(rows)} face" in lines[0]
        return np.array(rows).reshape(-1, 5), Image.open(tmp_path / "out.png").copy()

    return detect


def crowd():
    """Faces of several sizes, one mirrored and one cut by the edge, in a picture that is not square."""
    head = PORTRAIT.crop((140, 20, 320, 220))
    picture = Image.new("RGB", (613, 331), "grey")
    picture.paste(head, (10, 100))
    picture.paste(ImageOps.mirror(head.resize((90, 100))), (220, 10))
    picture.paste(head.resize((54, 60)), (240, 220))
    picture.paste(head.resize((270, 300)), (425, 20))
    return picture


def by_left(rows):
    return rows[np.argsort(rows[:, 0])]


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:4] - a[:2]) + np.prod(b[2:4] - b[:2]) - shared)


def assert_same_faces(found, expected):
    assert len(found) == len(expected) > 0
    for pair in zip(by_left(found), by_left(expected), strict=True):
        assert overlap(*pair) > 0.8


def inputs_in_a_detection(mtcnn, network):
    """The largest input that the network gets while the original looks at the crowd."""
    seen = []
    with getattr(mtcnn, network).register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
        mtcnn.detect(crowd())
    return max(seen, key=torch.numel)


def test_the_converted_weights_are_the_original_ones(original):
    converted, state = load_file(WEIGHTS), original.state_dict()
    assert converted.keys() == state.keys()
    assert all(torch.equal(converted[name], state[name]) for name in state)


def test_the_converter_runs_no_code_from_a_checkpoint(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/common")
    monkeypatch.syspath_prepend(ROOT / "examples/faces")
    from fetch import read_checkpoint

    with pytest.raises(pickle.UnpicklingError, match="getcwd"):
        read_checkpoint(pickle.dumps(os.getcwd))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("network", ["pnet", "rnet", "onet"])
def test_network(original, network, precision):
    x = inputs_in_a_detection(original, network)
    compare_with_pytorch(network, WEIGHTS, getattr(original, network), x, precision)


@pytest.mark.parametrize("picture, count", [(PORTRAIT, 1), (crowd(), 4)], ids=["portrait", "crowd"])
def test_boxes_and_landmarks_are_the_original_ones(original, detect, picture, count):
    boxes, scores, landmarks = (np.array(part, dtype=float) for part in original.detect(picture, landmarks=True))
    expected = by_left(np.column_stack([boxes, scores]))
    found, drawn = detect(picture)
    assert len(found) == len(expected) >= count
    assert distance(torch.tensor(by_left(found)), torch.tensor(expected)) < 1e-5
    assert by_left(found)[:, 4] == pytest.approx(expected[:, 4], abs=1e-5)

    for left, top, _, bottom in boxes:
        assert drawn.getpixel((max(0, round(left)), round((top + bottom) / 2))) == GREEN
    for x, y in landmarks.reshape(-1, 2):
        assert x >= picture.width or drawn.getpixel((int(x), int(y))) == RED
    assert drawn.getpixel((0, 0)) == picture.getpixel((0, 0))


@pytest.mark.parametrize("precision", PRECISIONS[1:])
def test_low_precision_finds_the_same_faces(detect, precision):
    for picture in PORTRAIT, crowd():
        assert_same_faces(detect(picture, precision=precision)[0], detect(picture)[0])


@pytest.mark.parametrize(
    "mode, name, saving",
    [
        ("L", "grey.png", {}),
        ("LA", "grey and alpha.png", {}),
        ("RGBA", "alpha.png", {}),
        ("P", "palette.png", {}),
        ("RGB", "PHOTO.JPG", {"quality": 90}),
        ("RGB", "progressive.jpeg", {"progressive": True}),
        ("L", "grey.jpg", {}),
        ("CMYK", "print.jpg", {"quality": 90}),
        ("RGB", "misnamed.png", {"format": "JPEG"}),
        ("RGB", "it's a café", {"format": "PNG"}),
    ],
)
def test_kinds_of_file(detect, tmp_path, mode, name, saving):
    found, drawn = detect(PORTRAIT.convert(mode), name, **saving)
    assert max(overlap(box, detect(PORTRAIT, "plain.png")[0][0]) for box in found) > 0.8
    decoded = Image.open(tmp_path / name).convert("RGB")
    assert np.abs(np.array(drawn, dtype=int) - np.array(decoded))[300:].mean() < 1


def test_16_bits_are_scaled(detect):
    grey = PORTRAIT.convert("L")
    deep = Image.fromarray(np.array(grey, dtype=np.uint16) * 257)
    assert np.array_equal(detect(deep)[0], detect(grey)[0])


def test_a_transparent_face_is_not_seen(detect):
    hidden = PORTRAIT.copy()
    hidden.putalpha(0)
    found, drawn = detect(hidden)
    assert len(found) == 0 and np.all(np.array(drawn) == 255)


@pytest.mark.parametrize("name", ["in.jpg", "in.png"])
@pytest.mark.parametrize(
    "orientation, stored",
    list(
        enumerate(["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_90", "TRANSVERSE"], 2),
    )
    + [(8, "ROTATE_270")],
)
def test_exif_orientation(detect, name, orientation, stored):
    upright = PORTRAIT.crop((100, 0, 400, 250))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    found, drawn = detect(upright.transpose(Image.Transpose[stored]), name, exif=exif, quality=95)
    assert drawn.size == upright.size
    assert_same_faces(found, detect(upright)[0])


@pytest.mark.parametrize("size", [(1, 1), (19, 19), (20, 20), (21, 23), (1, 900), (900, 20), (300, 200)])
def test_no_face(detect, size):
    blank = Image.new("RGB", size, "skyblue")
    found, drawn = detect(blank, precision="bf16")
    assert len(found) == 0 and np.array_equal(drawn, blank)


def test_writes_a_jpeg(tmp_path):
    output_of(PROGRAM, WEIGHTS, PORTRAIT.filename, tmp_path / "out.JPG")
    written = Image.open(tmp_path / "out.JPG")
    assert (written.format, written.size) == ("JPEG", PORTRAIT.size)


def test_bad_input_is_explained(tmp_path):
    good, out = MODELS / "astronaut.png", tmp_path / "out.png"
    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:5000])
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    PORTRAIT.save(tmp_path / "moving.gif")
    causes = {
        "absent.png": "No such file",
        "empty.png": "empty",
        "cut.png": "end of file",
        "page.jpg": "neither a PNG nor a JPEG",
        "moving.gif": "convert it to PNG or JPEG",
    }
    for name, cause in causes.items():
        message = refusal_of(PROGRAM, WEIGHTS, tmp_path / name, out)
        assert name in message and cause in message.split(name)[1]
    assert "must end in .png" in refusal_of(PROGRAM, WEIGHTS, good, tmp_path / "out.bmp")
    assert "No such file" in refusal_of(PROGRAM, WEIGHTS, good, tmp_path / "absent/out.png")
    assert "bf16, f16 or f32" in refusal_of(PROGRAM, "--precision", "int8", WEIGHTS, good, out)
    assert "pnet.conv1.weight" in refusal_of(PROGRAM, MODELS / "all-MiniLM-L6-v2/model.safetensors", good, out)
    assert not out.exists()
