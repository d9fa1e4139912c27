/** Start and end runners as the kernel asks. */

const socket = new WebSocket(new URL("line/page", location.href.replace(/^http/, "ws")));
/** @type {Map<string, { terminate(): void }>} */
const runners = new Map();

/** @param {string} text */
function say(text) {
  const status = document.querySelector("[role=status]");
  if (status) status.textContent = text;
}

function sayState() {
  const state = runners.size ? "The model runs in this tab." : "Nothing runs at the moment.";
  say(`${state} Keep it open. The results appear where you called onnxscope.`);
}

/** Show a reproducer's page, and pass on the verdict that it displays.
 * @param {string} src @param {string} name */
function visit(src, name) {
  const frame = Object.assign(document.createElement("iframe"), { src, width: "100%", height: "400" });
  const line = new WebSocket(new URL(name, socket.url));
  const timer = setInterval(() => {
    const verdict = frame.contentDocument?.getElementById("verdict");
    if (!verdict?.dataset.seen || line.readyState !== WebSocket.OPEN) return;
    clearInterval(timer);
    line.send(
      JSON.stringify({ seen: verdict.dataset.seen, text: verdict.querySelector("pre")?.textContent }),
    );
  }, 50);
  document.body.append(frame);
  return {
    terminate() {
      clearInterval(timer);
      frame.remove();
    },
  };
}

socket.onopen = sayState;
socket.onmessage = (event) => {
  const { start, end, frame } = JSON.parse(event.data);
  if (start) runners.set(start, frame ? visit(frame, start) : new Worker("runner.js", { name: start }));
  runners.get(end)?.terminate();
  runners.delete(end);
  sayState();
};
socket.onclose = () => {
  for (const runner of runners.values()) runner.terminate();
  say("onnxscope has ended. You can close this tab.");
};
