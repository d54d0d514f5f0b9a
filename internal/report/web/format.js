// Numbers as text. A figure that does not exist is a dash.

const orDash = format => v => (v == null ? "–" : format(v));

const count = orDash(v => v.toLocaleString("en"));
const percent = orDash(v => `${(100 * v).toFixed(1)}%`);
const brief = orDash(v => {
  const size = Math.abs(v);
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return v.toExponential(1);
  return size >= 100 ? count(Math.round(v)) : String(Number(v.toPrecision(3)));
});
const mega = v => brief(v / 1e6);
const giga = v => brief(v / 1e9);

// timeUnit returns the seconds in the unit that suits a time, and its name.
const timeUnit = seconds => (seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e-3, "ms"] : [1e-6, "µs"]);

function duration(seconds) {
  const [unit, name] = timeUnit(seconds);
  return `${(seconds / unit).toFixed(2)} ${name}`;
}

const powerOfTwo = exponent => `2${String(exponent).replace(/./g, c => "⁰¹²³⁴⁵⁶⁷⁸⁹"[c] ?? "⁻")}`;
