"""Names what a file is, when it is not a checkpoint that we read."""

_SAVE_AGAIN = "load it in Python, and write it with torch.save"
_UNPACK = "unpack it, and convert the checkpoint inside"
_DOWNLOAD = "download the checkpoint again, from the file's direct link"

_BY_MAGIC = {
    b"version https://git-lfs": "a Git LFS pointer, not the checkpoint itself; run `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer, not the checkpoint itself; run `git annex get`",
    b"GGUF": "a GGUF file, not a checkpoint; `adm info` describes it",
    b"\x1f\x8b": f"a gzip file; {_UNPACK}",
    b"BZh": f"a bzip2 file; {_UNPACK}",
    b"\xfd7zXZ": f"an xz file; {_UNPACK}",
    b"\x28\xb5\x2f\xfd": f"a zstd file; {_UNPACK}",
    b"7z\xbc\xaf": f"a 7-Zip archive; {_UNPACK}",
    b"Rar!": f"a RAR archive; {_UNPACK}",
    b"PK\x05\x06": f"an empty zip archive; {_DOWNLOAD}",
    b"\x89HDF": "an HDF5 file; convert a PyTorch or safetensors checkpoint instead",
    b"\x93NUMPY": f"a NumPy array; {_SAVE_AGAIN}",
}


def explain(head: bytes) -> str:
    """The cause and the remedy, from a file's first bytes."""
    if not head:
        return f"the file is empty; {_DOWNLOAD}"
    for magic, explanation in _BY_MAGIC.items():
        if head.startswith(magic):
            return f"this is {explanation}"
    if head[257:262] == b"ustar":
        return (
            "this is a tar archive; if it holds a checkpoint, unpack it, and if it is PyTorch's "
            f"early tar format, {_SAVE_AGAIN}"
        )
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return f"this is an HTML or XML page, such as a failed download leaves; {_DOWNLOAD}"
    if not any(head):
        return f"the file starts with zeros, as an incomplete download does; {_DOWNLOAD}"
    return (
        "this is not a checkpoint, and not a GGUF file; name what torch.save or safetensors wrote"
    )
