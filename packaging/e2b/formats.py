"""Has IPython give a figure's `chart` and a data frame's `data`, which E2B's SDK reads."""


def _add_e2b_formats() -> None:
    import importlib
    import json
    from typing import Any

    formatters = importlib.import_module("IPython.core.formatters")
    display = importlib.import_module("IPython").get_ipython().display_formatter

    def chart_of(figure: object) -> Any:
        # A figure that it cannot read is still shown as an image.
        try:
            chart = importlib.import_module("e2b_charts").chart_figure_to_dict(figure)
            return json.loads(json.dumps(chart, default=str)) or None
        except Exception:
            return None

    def data_of(frame: Any) -> Any:
        return json.loads(json.dumps(frame.to_dict(orient="list"), default=str, skipkeys=True))

    def json_of(value: object) -> Any:
        try:
            return json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError, RecursionError):
            return None

    def add(name: str, convert: object, *types: tuple[str, str]) -> None:
        media_type = f"application/vnd.e2b.{name}+json"
        formatter = formatters.BaseFormatter(parent=display)
        formatter.format_type, formatter.print_method = media_type, f"_repr_e2b_{name}_"
        formatter._return_type = dict
        # By name, so that a kernel starts without importing them.
        for module, kind in types:
            formatter.for_type_by_name(module, kind, convert)
        display.formatters[media_type] = formatter
        display.active_types.append(media_type)

    # Matplotlib's backend clears each figure's formatter as it starts, but not its base class's.
    add("chart", chart_of, ("matplotlib.figure", "FigureBase"))
    for kind in dict, list:
        display.formatters["application/json"].for_type(kind, json_of)
    add("data", data_of, ("pandas", "DataFrame"), ("pandas.core.frame", "DataFrame"))


_add_e2b_formats()
del _add_e2b_formats
