// Asks for a refresh every few seconds, but not while the viewer drags: it would redraw the chart
// under the pointer.
export default function ({ data, parentElement, setTriggerValue }) {
  parentElement.stop?.();
  const listening = new AbortController();
  let dragging = false;
  for (const kind of ["pointerdown", "pointermove", "pointerup"]) {
    addEventListener(kind, (event) => (dragging = event.buttons > 0), {
      capture: true,
      signal: listening.signal,
    });
  }
  const timer = setInterval(() => {
    if (!dragging) setTriggerValue("tick", true);
  }, data.interval_ms);
  parentElement.stop = () => {
    clearInterval(timer);
    listening.abort();
  };
  return parentElement.stop;
}
