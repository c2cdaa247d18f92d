"""Results as Markdown tables, each line shown at once."""

from typing import NamedTuple


class Row(NamedTuple):
    case: str
    peer: float  # Milliseconds.
    ours: float
    note: str = ""

    @property
    def ratio(self):
        return self.peer / self.ours


def print_rows(rows):
    """Print the rows as they come, and return them."""
    print_header("Case", "Peer, ms", "segaug, ms", "Ratio", "Note")
    printed = []
    for row in rows:
        print_row(row.case, figure(row.peer), figure(row.ours), f"{row.ratio:.2f}×", row.note)
        printed.append(row)
    return printed


def figure(value):
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
