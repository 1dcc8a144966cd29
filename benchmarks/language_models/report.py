"""A model's results as a table."""

from benchmarks.language_models.models import PROMPT_TOKENS
from benchmarks.language_models.runner import Comparison
from benchmarks.report import markdown_table

COLUMNS = [
    "Peer",
    f"Prompt of {PROMPT_TOKENS}, mydev / peer",
    "Decoding, mydev / peer",
    "KL divergence, mydev / peer",
    "Peak MB / weights and cache",
    "First step, s, first / second process",
]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def beside(ours: float | None, other: float | None) -> str:
    if ours is None or not other:
        return "" if ours is None else figure(ours)
    return f"{figure(ours)} / {figure(other)} (**{ours / other:.2f}x**)"


def cells(result: Comparison) -> list[str]:
    has_peer = bool(result.peer.seconds)
    return [
        result.peer_name if has_peer else "",
        *map(beside, result.ours.tokens_a_second, result.peer.tokens_a_second if has_peer else (None, None)),
        beside(result.ours.divergence, result.peer.divergence),
        beside(result.peak_bytes / 1e6, result.needed_bytes / 1e6),
        " / ".join(f"{seconds:.1f}" for seconds in result.first_steps),
    ]


def table(model: str, rows: dict[str, Comparison]) -> str:
    return markdown_table([[model, *COLUMNS], *([title, *cells(result)] for title, result in rows.items())])
