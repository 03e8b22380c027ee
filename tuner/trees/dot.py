"""Write a tree in Graphviz's DOT language, with groups and switches as clusters."""

from tuner.trees.layout import EDGE_STYLES, Drawing, boxes, describe


def tree_dot(drawing: Drawing, title: str) -> str:
    """Return the DOT text. Edges are numbered in send order or, if folded, in arrival order."""
    lines = ["digraph tree {", f"  label={_quoted([title])};", "  node [shape=box];"]
    for group, switches in boxes(drawing).items():
        lines += [f'  subgraph "cluster_{group}" {{', f'    label="group {group}";']
        for switch, indices in switches.items():
            spots = [
                f"    {i} [label={_quoted(describe(drawing.spots[i], drawing.folded))}];"
                for i in indices
            ]
            if switch is None:
                lines += spots
                continue
            lines.append(f'    subgraph "cluster_{group}_{switch}" {{')
            lines += [f'      label="switch {switch}";', *(f"  {spot}" for spot in spots), "    }"]
        lines.append("  }")
    for sender, children in enumerate(drawing.tree.children):
        for order, child in enumerate(children, start=1):
            level = drawing.spots[child].level
            assert level is not None
            colour, width = EDGE_STYLES[level]
            style = f'label={order}, color="{colour}", penwidth={width}'
            lines.append(f"  {sender} -> {child} [{style}];")
    return "\n".join([*lines, "}"])


def _quoted(lines: list[str]) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
