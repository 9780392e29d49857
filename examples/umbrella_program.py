"""The umbrella world of Russell and Norvig as a program, asked three ways. The long series is simulated."""

import time

import hmmkit as hk


def start():
    return hk.draw_from(["rainy", "sunny"])


def step(weather):
    return "rainy" if hk.flip(0.7 if weather == "rainy" else 0.3) else "sunny"


def emit(weather):
    return "umbrella" if hk.flip(0.9 if weather == "rainy" else 0.2) else "no umbrella"


@hk.infer
def whole_path(seen):
    """Every path is a different result, so each further day doubles the work."""
    path = ()
    for observed in seen:
        path += (step(path[-1]) if path else start(),)
        hk.condition(emit(path[-1]) == observed)
    return path


@hk.infer
def weather_on(day, seen):
    """The carry is today's weather and that of one day, so there are never more than four to keep apart."""

    def next_day(carry, item):
        (weather, asked), (t, observed) = carry, item
        weather = step(weather) if t else start()
        hk.condition(emit(weather) == observed)
        return weather, weather if t == day else asked

    return hk.fold(next_day, (None, None), enumerate(seen))[1]


model = hk.from_program(start, step, emit)
seen = ["umbrella"] * 4 + ["no umbrella"]
paths, smoothed = whole_path(seen), model.smooth(seen)
print("P(rainy)  whole paths      fold  from_program")
for day in range(5):
    by_paths = paths.marginalize(lambda path, day=day: path[day]).prob("rainy")
    print(f"day {day} {by_paths:15.6f} {weather_on(day, seen).prob('rainy'):9.6f} {smoothed[day, 0]:13.6f}")

long = model.simulate(1000, rng=0).observations.tolist()
print("\n days  whole paths       fold")
for days in (6, 8, 10, 12, 1000):
    times = []
    for ask in (whole_path, lambda seen: weather_on(len(seen) // 2, seen)):
        began = time.perf_counter()
        try:
            ask(long[:days])
            times.append(f"{1000 * (time.perf_counter() - began):.1f} ms")
        except hk.ModelError:
            times.append("too many")
    print(f"{days:5} {times[0]:>12} {times[1]:>10}")
print(f"\nP(rainy on day 500 of 1,000): {weather_on(500, long).prob('rainy'):.6f} with fold, ", end="")
print(f"{model.smooth(long)[500, 0]:.6f} from the HMM")
