"""Compare what this release gives with what an earlier one recorded."""


def holds(now, then):
    """Whether every field that a release returned is still returned. New ones may be added."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then
