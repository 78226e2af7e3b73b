"""A figure beside its target. A miss is printed, and fails nothing."""


def report(what, figure, bound, limit, unit, is_met):
    verdict = "met" if is_met else "MISSED"
    print(f"  {what}: {figure:.2f} {unit} (target: {bound} {limit:g}): {verdict}")


def at_least(what, figure, limit, unit="times"):
    report(what, figure, "at least", limit, unit, figure >= limit)


def at_most(what, figure, limit, unit="times"):
    report(what, figure, "at most", limit, unit, figure <= limit)
