"""Tables in several files, and comparing stores byte by byte."""

import fsspec
import numpy as np
import pandas as pd


def write_parts(folder, rows=(40, 7, 90, 1, 60)):
    """Later files bring new levels, new classes and wider numbers; the fourth has only a gap."""
    random = np.random.default_rng(0)
    for part, count in enumerate(rows):
        a = random.normal(size=count) if part > 1 else random.integers(9, size=count) / 1.0
        a[::13] = np.nan
        frame = pd.DataFrame(
            {
                "a": a,
                "b": random.integers(5, size=count),
                "town": [f"t{i}" for i in random.integers(3 + 8 * part, size=count)],
                "y": random.choice(["no", "yes", "maybe"][: 2 + part // 2], count),
            }
        )
        (folder / f"site={'ab'[part > 2]}").mkdir(parents=True, exist_ok=True)
        frame.to_parquet(
            folder / f"site={'ab'[part > 2]}" / f"part-{(0, 2, 10, 11, 12)[part]}.parquet"
        )
    (folder / "_SUCCESS").touch()
    return folder


def files_of(store):
    filesystem, root = fsspec.url_to_fs(str(store))
    filesystem.invalidate_cache()
    return {path.removeprefix(root): filesystem.cat_file(path) for path in filesystem.find(root)}
