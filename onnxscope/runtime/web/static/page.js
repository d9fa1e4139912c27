/** Start and end runners as the kernel asks. */

const socket = new WebSocket(new URL("line/page", location.href.replace(/^http/, "ws")));
/** @type {Map<string, Worker>} */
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

socket.onopen = sayState;
socket.onmessage = (event) => {
  const { start, end } = JSON.parse(event.data);
  if (start) runners.set(start, new Worker("runner.js", { name: start }));
  runners.get(end)?.terminate();
  runners.delete(end);
  sayState();
};
socket.onclose = () => {
  for (const runner of runners.values()) runner.terminate();
  say("onnxscope has ended. You can close this tab.");
};
