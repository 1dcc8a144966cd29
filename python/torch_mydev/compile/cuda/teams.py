"""How the threads of a block share the rows of a reduction. Generated code calls this too, when sizes are dynamic."""

BLOCK_THREADS = 256  # As in generated.cuh.
# A thread keeps this many elements of each tensor in registers, at most.
MAX_PERSISTENT_SHARE = 32


def _power_of_two_from(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def row_team_size(rows: int, length: int) -> int:
    """Threads for each row, where a row's elements are neighbours in memory: two vectors each, if there are so many."""
    return min(BLOCK_THREADS, max(_power_of_two_from(-(-length // 8)), min(8, _power_of_two_from(length // 4))))


def column_team_size(rows: int, length: int) -> int:
    """The same where the rows are neighbours. A block takes a warp's width of them, or a sector's if they are few."""
    if rows >= 65536:
        return 1
    rows_in_block = min(_power_of_two_from(rows), 32 if rows >= 2048 else 8)
    return min(BLOCK_THREADS // rows_in_block, _power_of_two_from(length // 4))
