"""Speed against accuracy, for the docs."""

from pathlib import Path


def plot(result: dict, batch: int, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.5, 4.2), layout="constrained")
    axes = figure.subplots()
    markers = iter("osD^v<>PX")
    for name, row in result["rows"].items():
        point = row["ratio"][batch], 100 * (row["agreement"] or row["cosine"])
        if name.startswith("vit-deploy"):
            axes.scatter(*point, s=70, color="tab:blue", zorder=3)
            label = name.removeprefix("vit-deploy ")
            axes.annotate(
                label, point, (7, 3), textcoords="offset points", color="tab:blue", weight="bold"
            )
        else:
            label = name.replace("_", " ")
            axes.scatter(
                *point, marker=next(markers), facecolors="none", edgecolors="0.3", label=label
            )
    axes.axvline(1, color="0.7", linestyle=":")
    axes.margins(x=0.12, y=0.1)
    axes.set_xlabel(f"Speed at batch {batch}, × the fastest peer")
    axes.set_ylabel("Agreement with FP32, %")
    axes.set_title(
        f"vit-deploy (blue) and its peers on {result['method'].partition(';')[0]}", loc="left"
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)
