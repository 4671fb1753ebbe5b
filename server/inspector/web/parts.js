// Small components that every view uses. Stored data reaches the page only as text nodes.
import { html, useEffect, useLayoutEffect, useRef, useState } from './lib/preact.js';
import { count, fullTime, isRecord, relative, visible } from './format.js';

export const Badge = ({ status }) => html`<span class="badge" data-status=${status}>${visible(status === 'in_doubt' ? 'in doubt' : status)}</span>`;

export const Problem = ({ error }) => error && html`<p class="problem" role="alert">${visible(error.message)}</p>`;

export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;

export function Ago({ time }) {
  const [, tick] = useState();
  useEffect(() => {
    const timer = setInterval(() => tick({}), 10_000);
    return () => clearInterval(timer);
  }, []);
  return html`<time datetime=${time} title=${fullTime(time)}>${relative(time)}</time>`;
}

// Text shows the start of a long text, and more on request.
export function Text({ text, limit = 4000 }) {
  const [shown, setShown] = useState(limit);
  const whole = String(text ?? '');
  return html`<span class="text" dir="auto">${visible(whole.slice(0, shown))}</span>${whole.length > shown &&
    html` <button class="quiet" type="button" onClick=${() => setShown(shown * 10)}>
      Show more (${count(whole.length - shown, 'character')} left)
    </button>`}`;
}

// Several renders the first of many items, and more on request.
export function Several({ items, step = 50, children: render }) {
  const [shown, setShown] = useState(step);
  return html`${items.slice(0, shown).map(render)}${items.length > shown &&
    html`<button class="quiet" type="button" onClick=${() => setShown(shown + step)}>
      Show more (${(items.length - shown).toLocaleString('en')} left)
    </button>`}`;
}

export const Json = ({ value, limit }) => html`<pre><${Text} text=${JSON.stringify(value, null, 2)} limit=${limit} /></pre>`;

// Value shows a record as a list of its fields, a string as itself, and the rest as JSON.
export function Value({ value }) {
  if (typeof value === 'string') return html`<${Text} text=${value} />`;
  if (!isRecord(value) || !Object.keys(value).length) return html`<${Json} value=${value} />`;
  return html`<dl class="fields"><${Several} items=${Object.entries(value)}>${([name, field]) => html`
    <dt>${visible(name)}</dt>
    <dd>${typeof field === 'string' && field ? html`<${Text} text=${field} />` : html`<${Json} value=${field} />`}</dd>`}
  <//></dl>`;
}

// Confirm is a modal question. The browser keeps the focus inside it, and Escape closes it.
export function Confirm({ title, verb, action, onConfirm, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  const close = () => dialog.current?.close();
  return html`
    <dialog ref=${dialog} aria-labelledby="confirm-title" onclose=${onClose}>
      <h2 id="confirm-title">${title}</h2>
      ${children}
      <div class="buttons">
        <button type="button" autofocus onClick=${close}>Go back</button>
        <button type="button" class="danger" aria-disabled=${action.pending}
          onClick=${() => action.run(() => onConfirm().then(close))}>${verb}</button>
      </div>
    </dialog>`;
}
