"""Markdown tables, printed as they grow."""


def print_row(cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(columns):
    print_row(columns)
    print_row(["---"] * len(columns))
