"""Writes the first corpus and the dictionary of each fuzz target, from the project's own tests and manual."""

import hashlib
import io
import json
import re
import struct
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


def write(target, seeds, words):
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    quoted = ('"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in sorted(words))
    folder.with_suffix(".dict").write_text("".join(quoted))


def npy(descriptor, order, shape, data):
    header = f"{{'descr': '{descriptor}', 'fortran_order': {order}, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data


def npz(**members: bytes) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), member)
    return file.getvalue()


def safetensors(dtype: str, shape: list[int], data: bytes) -> bytes:
    header = json.dumps({"a": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    return struct.pack("<Q", len(header)) + header + data


EDGES = "0 1 -1 255 2147483648 4294967296 1099511627776 9223372036854775807 18446744073709551615 1e308 -0.0 inf nan".split()

sources = [*ROOT.glob("tests/suite/**/*.rs"), *ROOT.glob("examples/**/*.rs"), *ROOT.glob("docs/*.md")]
strings = {text for path in sources for text in re.findall(r'"((?:[^"\\]|\\.)*)"', path.read_text(), re.S)}
kernels = {text.replace("\\n", "\n") for text in strings if re.search(r"[=(\[]", text) and len(text) < 1500}
manual = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in ["language", "programs", "operators", "derivatives", "tasks"])
write("parser", (text.encode() for text in kernels), {*re.findall(r"`([^`\n]{1,40})`", manual), *EDGES, "\n---\n"})

files = [
    b"%%MatrixMarket matrix coordinate real general\n% note\n3 4 3\n1 1 1.5\n3 4 -2D1\n1 1 2\n",
    b"%%MatrixMarket matrix coordinate integer skew-symmetric\n3 3 2\n2 1 5\n3 2 -7\n",
    b"%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n",
    b"%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n3\n",
    b"%%MatrixMarket vector coordinate unsigned-integer general\n5 1\n2 9\n",
    b"# note\n1 2 3 0.5\n2 1 1 -1\n1 2 3 2\n",
    npy("<f8", False, (2, 2), struct.pack("<4d", 1, 0, 3, 4)),
    npy(">i4", True, (3, 1, 2), bytes(range(24))),
    npy("|b1", False, (), b"\x01"),
    b"%%MatrixMarket matrix coordinate complex hermitian\n2 2 2\n1 1 1 0\n2 1 -2 0.5\n",
    b"%%MatrixMarket matrix array complex skew-symmetric\n2 2\n1 2\n",
    npy(">c8", False, (2,), bytes(range(16))),
    npz(a=npy("<f2", False, (2, 2), bytes(range(8))), b=npy("|i1", False, (1,), b"\xff")),
    npz(
        format=npy("|S3", False, (), b"csr"),
        shape=npy("|u1", False, (2,), b"\x02\x03"),
        indptr=npy("|u1", False, (3,), b"\x00\x01\x02"),
        indices=npy("|u1", False, (2,), b"\x02\x00"),
        data=npy("<i2", False, (2,), bytes(range(4))),
    ),
    safetensors("BF16", [2, 2], bytes(range(8))),
    safetensors("C64", [1], bytes(range(8))),
    (HERE / "table.arrow").read_bytes(),
]
words = "matrix vector coordinate array real integer pattern general symmetric skew-symmetric True False <u8 <f4 |u1 <c16 complex coo csc BOOL F16 I8".split()
write("files", (bytes([choice]) + file for file in files for choice in range(16)), {*words, *EDGES, "\r\n", "\ufeff"})

write("programs", (bytes([kind, seed]) + bytes(1024) for kind in range(16) for seed in range(8)), {"\0"})
