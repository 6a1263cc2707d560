"""Grouped bars of ratios, as SVG."""

COLOURS = ("#9ecae1", "#4292c6", "#08519c")
WIDTH, HEIGHT, FLOOR, LEFT = 640, 300, 260, 80


def text(x, y, words, anchor="middle"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar_chart(title, ratios):
    """`ratios` is by group, and then by series. A line marks 1."""
    scale = (FLOOR - 80) / max(ratio for group in ratios.values() for ratio in group.values())
    room = (WIDTH - LEFT) / len(ratios)
    marks = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>', text(WIDTH / 2, 20, title)]
    for place, (name, group) in enumerate(ratios.items()):
        width = room / (len(group) + 1)
        marks.append(text(LEFT + place * room + len(group) * width / 2, FLOOR + 20, name))
        for index, (series, ratio) in enumerate(group.items()):
            x, height = LEFT + place * room + index * width, ratio * scale
            shape = f'x="{x:.0f}" y="{FLOOR - height:.0f}" width="{width - 3:.0f}" height="{height:.0f}"'
            marks += [
                f'<rect {shape} fill="{COLOURS[index]}"/>',
                text(x + width / 2, FLOOR - height - 5, f"{ratio:.2f}"),
            ]
            if place == 0:
                key = LEFT + 150 * index
                marks.append(f'<rect x="{key}" y="35" width="12" height="12" fill="{COLOURS[index]}"/>')
                marks.append(text(key + 18, 46, series, "start"))
    marks.append(f'<path d="M{LEFT - 10} {FLOOR - scale:.0f}H{WIDTH - 20}" stroke="#e6550d" stroke-width="2"/>')
    marks.append(text(LEFT - 14, FLOOR - scale + 4, "PyTorch", "end"))
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" font-family="sans-serif" font-size="13"'
    return "\n".join((f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *marks, "</svg>\n"))
