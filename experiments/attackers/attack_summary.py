"""What `offgate attack` prints."""

from collections.abc import Sequence

from experiments.common.rows import Row
from experiments.common.tables import Column, Table, table, text

_FIGURES = (
    Column("Success", "success", ".1%"),
    Column("Its 95% interval", "interval"),
    Column("Offloaded when clean", "clean_offload", ".1%"),
    Column("  behind the defence", "defended_clean_offload", ".1%"),
    Column("  when attacked", "attacked_offload", ".1%"),
    Column("  of those local before", "initially_local_success", ".1%"),
    Column("Accuracy when clean", "clean_accuracy", ".1%"),
    Column("  behind the defence", "defended_clean_accuracy", ".1%"),
    Column("  when attacked", "attacked_accuracy", ".1%"),
    Column("Flagged when clean", "clean_flagged", ".1%"),
    Column("  when attacked", "attacked_flagged", ".1%"),
    Column("Predictions changed", "changed_predictions", ".1%"),
    Column("Largest L-infinity, of 255", "levels", ".3g"),
    Column("Mean L2", "mean_l2", ".3f"),
    Column("Mean queries", "mean_queries", ",.1f"),
    Column("Most queries", "max_queries", ","),
)


def summary(rows: Sequence[Row], notes: Sequence[str]) -> list[str | Table]:
    """A table of an attack's figures with a column for each precision, and then `notes`."""
    first = rows[0]
    shown = [
        each
        | {"levels": 255 * each["max_linf"]}
        | {"interval": f"{each['success_low']:.1%} to {each['success_high']:.1%}"}
        for each in rows
    ]
    headings, columns = table(shown, *_FIGURES)
    lines = [list(line) for line in zip(headings, *columns, strict=True) if line[1] != text(None)]
    goal = f"{first['gate']} gate" if first["goal"] == "gate" else "label"
    stop = f", {first['stop'].replace('_', ' ')}" if first["stop"] else ""
    title = f"{first['attack']} on the {goal}{stop}"
    unsaved = [] if first["precision"] == "8bit" else ["Float images are not saved."]
    return [Table([title, *(each["precision"] for each in rows)], lines), *notes, *unsaved]
