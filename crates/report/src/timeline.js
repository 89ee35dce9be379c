"use strict";
// Draws the tracks of timeline.rs. Times are nanoseconds, and lengths are CSS pixels.
{
  const element = id => document.getElementById(id);
  const {calls, tracks} = JSON.parse(element("tracks").textContent);
  const canvas = element("timeline"), pen = canvas.getContext("2d");
  const AXIS = 22, ROW = tracks.length > 16 ? 14 : 34, GAP = ROW > 14 ? 6 : 2, NARROWEST = 1000;
  const LEFT = 14 + 7.5 * Math.max(0, ...tracks.map(track => track.label.length));

  let length = NARROWEST;
  for (const track of tracks) {
    let start = 0;
    track.spans = track.spans.map(([distance, width, inside, waiting, count, call]) => {
      start += distance;
      length = Math.max(length, start + width);
      return {start, width: Math.max(width, 1), inside, waiting, count, call: calls[call]};
    });
  }
  let from = 0, shown = length;
  const room = () => Math.max(1, canvas.clientWidth - LEFT);
  const timeAt = x => from + (x - LEFT) * shown / room();
  const unitFor = nanos => nanos >= 1e9 ? [1e9, "s"] : nanos >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  const describe = (nanos, digits = 3, [unit, name] = unitFor(nanos)) => `${+(nanos / unit).toPrecision(digits)} ${name}`;

  function drawAxis(scale, ink) {
    const least = 110 / scale, power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find(factor => factor * power >= least);
    pen.fillStyle = ink;
    for (let tick = Math.ceil(from / step) * step; tick < from + shown; tick += step) {
      const x = LEFT + (tick - from) * scale;
      pen.fillRect(x, 3, 1, AXIS - 5);
      pen.fillText(describe(tick, 12, unitFor(from + shown)), x + 4, AXIS / 2);
    }
  }

  // Each span spreads its time evenly over the columns that it covers.
  function drawTrack(track, top, scale, colours) {
    const columns = Math.ceil(room()), height = ROW - GAP, labels = [];
    const inside = new Float64Array(columns), waiting = new Float64Array(columns);
    for (const span of track.spans) {
      const left = Math.max(0, (span.start - from) * scale);
      const right = Math.min(columns, (span.start + span.width - from) * scale);
      if (right <= left) continue;
      for (let x = Math.floor(left); x < right; x++) {
        const share = (Math.min(right, x + 1) - Math.max(left, x)) / span.width;
        inside[x] += share * span.inside;
        waiting[x] += share * span.waiting;
      }
      if (span.count == 1 && right - left > 60 && span.inside > span.width / 2) labels.push([span.call, left, right]);
    }
    pen.fillStyle = colours.outside;
    pen.fillRect(LEFT, top, columns, height);
    for (const [shares, colour] of [[inside, colours.moving], [waiting, colours.waiting]]) {
      pen.fillStyle = colour;
      shares.forEach((share, x) => pen.fillRect(LEFT + x, top + height, 1, -height * Math.min(1, share)));
    }
    pen.fillStyle = "#000";
    for (const [call, left, right] of labels) {
      const text = [call, call.split(" ")[0]].find(text => pen.measureText(text).width < right - left - 8);
      if (text) pen.fillText(text, LEFT + left + 4, top + height / 2);
    }
    pen.fillStyle = colours.ink;
    pen.fillText(track.label, 0, top + height / 2);
  }

  function draw() {
    const style = getComputedStyle(canvas), height = AXIS + ROW * tracks.length, scale = room() / shown;
    const [outside, waiting, moving] = ["outside", "waiting", "moving"].map(name => style.getPropertyValue("--" + name));
    const density = Math.ceil(devicePixelRatio);
    canvas.style.height = height + "px";
    [canvas.width, canvas.height] = [canvas.clientWidth * density, height * density];
    pen.scale(density, density);
    [pen.font, pen.textBaseline] = ["12px " + style.fontFamily, "middle"];
    drawAxis(scale, style.color);
    tracks.forEach((track, row) => drawTrack(track, AXIS + row * ROW, scale, {outside, waiting, moving, ink: style.color}));
  }

  function move(start) {
    from = Math.min(Math.max(0, start), length - shown);
    draw();
  }

  function zoom(factor, fixed = from + shown / 2) {
    const share = (fixed - from) / shown;
    shown = Math.min(Math.max(NARROWEST, shown * factor), length);
    move(fixed - share * shown);
  }

  function point({offsetX, offsetY}) {
    const track = tracks[Math.floor((offsetY - AXIS) / ROW)], at = timeAt(offsetX), near = 2 * shown / room();
    if (!track || offsetX < LEFT) return;
    const within = margin => track.spans.find(span => span.start - margin <= at && at <= span.start + span.width + margin);
    const span = within(0) ?? within(near);
    const what = !span ? "outside MPI" : `${span.count > 1 ? `${span.count} calls, of which the longest is ` : ""}${span.call}: ` +
      `${describe(span.inside)}, with ${describe(span.waiting)} of waiting`;
    element("pointed").textContent = `${track.label}, at ${describe(at, 6)}: ${what}`;
  }

  let held;
  canvas.onpointerdown = event => { held = timeAt(event.offsetX); canvas.setPointerCapture(event.pointerId); };
  canvas.onpointermove = event =>
    canvas.hasPointerCapture(event.pointerId) ? move(from + held - timeAt(event.offsetX)) : point(event);
  canvas.onwheel = event => {
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) move(from + event.deltaX * shown / room());
    else zoom(1.3 ** Math.sign(event.deltaY), timeAt(Math.max(LEFT, event.offsetX)));
  };
  canvas.onkeydown = ({key}) => ({
    "+": () => zoom(1 / 2), "-": () => zoom(2),
    ArrowLeft: () => move(from - shown / 5), ArrowRight: () => move(from + shown / 5),
  })[key]?.();
  element("closer").onclick = () => zoom(1 / 2);
  element("further").onclick = () => zoom(2);
  element("whole").onclick = () => zoom(Infinity);
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  addEventListener("resize", draw);
  draw();
}
