"""How the threads of a block share the rows of a reduction. Generated code calls this too, when sizes are dynamic."""

BLOCK_THREADS = 256  # As in teams.cuh.
_ENOUGH_THREADS = 1 << 17  # With their loads in flight, they keep the memory of the largest cards busy.
# A thread keeps this many elements of each tensor in registers, at most.
MAX_PERSISTENT_SHARE = 32


def _power_of_two_from(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def row_team_size(rows: int, length: int) -> int:
    """Threads for each row, where a row's elements are neighbours in memory: two vectors each, if there are so many."""
    return min(BLOCK_THREADS, max(_power_of_two_from(-(-length // 8)), min(8, _power_of_two_from(length // 4))))


def column_team_size(rows: int, length: int, width: int = 1) -> int:
    """The same where the rows are neighbours, and a team takes `width` of them.

    A block takes a warp's width of rows, or a sector's if they are few.
    """
    teams = max(rows // width, 1)
    teams_in_block = min(_power_of_two_from(teams), 32 if rows >= 2048 and width == 1 else 8)
    sizes = _power_of_two_from(length // 4), _power_of_two_from(_ENOUGH_THREADS // teams)
    return min(BLOCK_THREADS // teams_in_block, *sizes)
