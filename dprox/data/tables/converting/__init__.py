"""Learning a table's encoding, and applying it. Start at `in_process`.

The first rows give an `outline` of the columns, and the `schema` completes it from all the rows.
"""
