"""Every feature through every interface at three sizes, on simulated data of random shapes, with the gaps ranked.

python benchmarks/features.py [GROUP, name or 'pattern*' ...] [--seed 0] [--keep FILE] [--check]

--keep adds the timings to a file, skips the features that it holds already, and ranks them all, so a run can be made
in parts. --check runs each call once and times nothing, which also fills the kernel cache.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from catalogue import ARRAY_ONLY, COMMANDS, FOLDER, Shape, chosen, simulated
from timing import print_table, seconds

import hmmkit as hk

SIZES = {"small": 0.1, "usual": 1, "large": 10}
FILES = ("csv", "parquet")


def forms(table, lengths, feature, array_only):
    """For each interface, what a caller does to hand over rows that are held in that form."""
    roles, several = dict(feature.roles), len(lengths) > 1
    rows, beside = table.drop(roles.values()), {option: table[name].to_numpy() for option, name in roles.items()}
    if "x0" in rows.columns:
        arrays = rows["x0"].to_numpy() if rows.width == 1 else rows.to_numpy(order="c")
        lists = arrays.tolist()
    else:
        arrays, lists = {column.name: column.to_numpy() for column in rows}, rows.to_dict(as_series=False)

    def plain(values):
        return hk.Sequences(values, lengths=lengths, **beside) if several or roles else values

    found = {"arrays": partial(plain, arrays)}
    if array_only:
        return found
    if several and not roles and isinstance(arrays, np.ndarray):
        found["list of arrays"] = np.split(arrays, np.cumsum(lengths)[:-1]).copy
    if several:
        table, roles["by"] = table.with_columns(id=np.repeat(np.arange(len(lengths)), lengths)), "id"
    table.write_csv(FOLDER / "rows.csv")
    table.write_parquet(FOLDER / "rows.parquet")
    found["lists"] = partial(plain, lists)
    for name, frame in {"pandas": table.to_pandas(), "Polars": table}.items():
        found[name] = partial(hk.Sequences, frame, **roles) if roles else lambda frame=frame: frame
    return found | {suffix: partial(hk.read, FOLDER / f"rows.{suffix}", **{"time": False} | roles) for suffix in FILES}


def by_command(name, model, table, lengths):
    """The seconds of a whole process, and its answer."""
    template, answer_in = COMMANDS[name]
    paths = {"model": FOLDER / "model.json", "data": FOLDER / "command.csv", "page": FOLDER / "page.html"}
    hk.save(model, paths["model"])
    ids = {"id": np.repeat(np.arange(len(lengths)), lengths)} if "--by" in template else {}
    table.with_columns(**ids).write_csv(paths["data"])
    words = [word.format(**paths, states=model.n_states, rows=len(table)) for word in template.split()]
    feed, began = paths["data"].read_bytes(), time.perf_counter()
    output = subprocess.run([sys.executable, "-m", "hmmkit", *words], input=feed, check=True, capture_output=True)
    return time.perf_counter() - began, answer_in(output.stdout)


def numbers(answer):
    """An answer's values, whatever form they came back in."""
    if isinstance(answer, list | tuple):
        return np.sort(np.concatenate([numbers(item) for item in answer]))
    return np.sort(np.asarray(0 if answer is None else answer, float).ravel())


def measure(name, group, feature, seed, check):
    shape, array_only = Shape(np.random.default_rng([seed, zlib.crc32(name.encode())])), group in ARRAY_ONLY
    # Sequences grow both in number and in length, at random rates.
    power = 0 if feature.one_sequence or array_only else shape.rng.uniform(0, 0.6)
    usual = feature.usual * shape.rng.uniform(0.7, 1.4)
    model, whole = simulated(feature, shape, int(usual * SIZES["large"]))
    plain = shape.emitting(shape.normal())
    for size, factor in SIZES.items():
        table = whole.head(int(usual * factor))
        cuts = shape.rng.choice(np.arange(5, len(table) - 4, 5), int((len(table) / 10) ** power) - 1, replace=False)
        lengths = np.diff([0, *np.sort(cuts), len(table)])
        times, answers = {}, {}
        for form, hand_over in forms(table, lengths, feature, array_only).items():

            def call(form=form, hand_over=hand_over, answers=answers):
                # Freed first, or the call would also be timed on the page faults of memory that is new to the process.
                answers[form] = None
                answers[form] = feature.call(model, hand_over())

            # A first call may load kernels or libraries. A slow one stands alone only once those are in.
            times[form] = seconds(call, 0, warm=False)
            if not check and (times[form] < 0.1 or (size, form) == ("small", "arrays")):
                times[form] = seconds(call, 0.004, warm=False)
            # Beside a slow call the interface is lost in the noise, so one size is enough to compare answers.
            if size != "small" and (check or times["arrays"] > 0.2):
                break
        if name in COMMANDS:
            times["command"], answers["command"] = by_command(name, model, table, lengths)
        for form, answer in answers.items():
            np.testing.assert_allclose(numbers(answer), numbers(answers["arrays"]), 1e-6, 1e-8, err_msg=form)
        noise = hk.Sequences(3 * shape.rng.uniform(1, shape.k, len(table)), lengths=lengths)
        yield {
            "feature": name,
            "size": size,
            "shape": f"{shape.k} states, {len(table):,} x {table.width} in {len(lengths):,}",
            "rows": len(table),
            "plain": seconds(partial(plain.smooth, noise), 0.004),
            **times,
        }


def print_gaps(records, top):
    table = pl.from_dicts(records, infer_schema_length=None)
    keys = ["feature", "size", "shape", "rows", "plain", "arrays"]
    others = table.unpivot(index=keys, variable_name="interface").drop_nulls("value")
    others = others.with_columns(ms=1e3 * pl.col("value"), ratio=pl.col("value") / pl.col("arrays"))
    on_disk = pl.col("interface").is_in([*FILES, "command"])
    large = table.filter(size="large").with_columns(ms=1e3 * pl.col("arrays"))
    growth = pl.col("arrays") / pl.col("arrays_right") * pl.col("rows_right") / pl.col("rows")
    gaps = {
        "In memory, over arrays": others.filter(~on_disk),
        "From a file, over arrays": others.filter(on_disk),
        "Time for a row, large over usual": large.join(table.filter(size="usual"), "feature").with_columns(
            ratio=growth
        ),
        "Over a Normal smooth": large.with_columns(ratio=pl.col("arrays") / pl.col("plain")),
    }
    middle = others.pivot("size", index="interface", values="ratio", aggregate_function="median")
    print_table(["Median over arrays", *middle.columns[1:]], middle.rows())
    for title, found in gaps.items():
        worst = found.sort("ratio", descending=True).unique("feature", maintain_order=True).head(top)
        columns = [name for name in ("interface", "shape", "ms", "ratio") if name in found.columns]
        print()
        print_table([title, *columns], worst.select("feature", *columns).rows())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--top", type=int, default=10, help="rows in each ranking")
    parser.add_argument("--keep", type=Path, default=FOLDER / "timings.jsonl")
    parser.add_argument("--check", action="store_true")
    options, failed = parser.parse_args(), False
    warnings.simplefilter("ignore", hk.FitWarning)
    options.keep.touch()
    records = [json.loads(line) for line in options.keep.read_text().splitlines()]
    for name, (group, feature) in chosen(options.parts).items():
        if any(record["feature"] == name for record in records):
            continue
        began = time.perf_counter()
        try:
            found = list(measure(name, group, feature, options.seed, options.check))
        except Exception as error:
            failed = True
            print(f"{name} FAILED: {type(error).__name__}: {error}", file=sys.stderr)
            continue
        print(f"{name}: {time.perf_counter() - began:.1f} s", file=sys.stderr)
        records += found
        with options.keep.open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in found)
    if records and not options.check:
        print_gaps(records, options.top)
    sys.exit(failed)


if __name__ == "__main__":
    main()
