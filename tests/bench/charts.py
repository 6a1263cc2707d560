"""Plots, as SVG."""

COLOURS = ("#9ecae1", "#4292c6", "#08519c")
PEER_COLOUR = "#e6550d"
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
    marks.append(f'<path d="M{LEFT - 10} {FLOOR - scale:.0f}H{WIDTH - 20}" stroke="{PEER_COLOUR}" stroke-width="2"/>')
    marks.append(text(LEFT - 14, FLOOR - scale + 4, "PyTorch", "end"))
    return picture(marks)


def line_chart(title, unit, lines):
    """`lines` is by series, and then by place. The places are evenly spaced, and the values start at 0."""
    scale = (FLOOR - 80) / max(value for line in lines.values() for value in line.values())
    places = list(next(iter(lines.values())))
    xs = [LEFT + (WIDTH - 2 * LEFT) * index / (len(places) - 1) for index in range(len(places))]
    marks = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>', text(WIDTH / 2, 20, title)]
    marks += [text(x, FLOOR + 20, f"{place} {unit}") for x, place in zip(xs, places, strict=True)]
    marks += [f'<path d="M{LEFT - 20} {FLOOR}H{WIDTH - 40}" stroke="black"/>', text(LEFT - 26, FLOOR + 4, "0", "end")]
    for index, ((name, line), colour) in enumerate(zip(lines.items(), (COLOURS[2], PEER_COLOUR), strict=True)):
        points = [(x, FLOOR - value * scale, value) for x, value in zip(xs, line.values(), strict=True)]
        path = " ".join(f"{x:.0f},{y:.0f}" for x, y, _ in points)
        marks.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        marks += [text(x, y + (22 if index else -12), f"{value:.2f}") for x, y, value in points]
        marks.append(f'<rect x="{LEFT + 220 * index}" y="35" width="12" height="12" fill="{colour}"/>')
        marks.append(text(LEFT + 220 * index + 18, 46, name, "start"))
    return picture(marks)


def picture(marks):
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" font-family="sans-serif" font-size="13"'
    return "\n".join((f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *marks, "</svg>\n"))
