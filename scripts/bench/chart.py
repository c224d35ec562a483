"""The README's chart of speed."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

_LABELS = {
    "ours": "adm-gguf",
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "eager": "PyTorch",
}
_PANEL, _LABEL, _BAR, _ROW, _TOP = 290, 112, 128, 22, 56  # in pixels


def draw(path: Path, ratios: Mapping[str, Mapping[str, float]], threads: int) -> None:
    """`ratios[case][peer]` is the peer's time divided by ours. Each case gets a panel of bars."""
    speeds = {
        case: {peer: times["eager"] / time for peer, time in {"ours": 1.0, **times}.items()}
        for case, times in ratios.items()
    }
    scale = _BAR / max(max(case.values()) for case in speeds.values())
    svg = ElementTree.Element(
        "svg",
        {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", "font-size": "13"},
        width=str(_PANEL * len(speeds)),
        height=str(_TOP + _ROW * len(_LABELS) + 6),
    )

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        element = ElementTree.SubElement(svg, tag, {k: str(v) for k, v in attributes.items()})
        element.text = text

    add("rect", width="100%", height="100%", fill="white")
    title = f"Speed of one pass on {threads} CPU cores, each at its default precision; PyTorch is 1"
    add("text", title, x=8, y=20, style="font-weight:bold")
    for panel, (case, speed) in enumerate(speeds.items()):
        left = panel * _PANEL
        add("text", case, x=left + 8, y=_TOP - 10, fill="#555")
        for row, peer in enumerate(filter(speed.__contains__, _LABELS)):
            y, width = _TOP + row * _ROW, round(speed[peer] * scale)
            colour = "#1f6feb" if peer == "ours" else "#aaa"
            add("text", _LABELS[peer], x=left + 8, y=y + 13)
            add("rect", x=left + _LABEL, y=y, width=width, height=16, fill=colour)
            add("text", f"{speed[peer]:.1f}", x=left + _LABEL + width + 5, y=y + 13)
    ElementTree.ElementTree(svg).write(path, "unicode")
