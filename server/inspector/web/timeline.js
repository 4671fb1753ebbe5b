// Checkpoints with their changes, and the attempts, waits and timeouts between them.
import { html, useState } from './lib/preact.js';
import { act, useAction, useData } from './api.js';
import { clock, duration, fullTime, link, nodeName, visible } from './format.js';
import { Confirm, Json, Problem, Several, Text } from './parts.js';
import { lineage } from './path.js';

// What each kind of moment says, the status whose colour it takes, and the word for its wait.
const moments = {
  failed: ['failed', 'failed', 'retry after'],
  timeout: ['timed out', 'failed', 'retry after'],
  crash: ['recovered from a crash', 'failed'],
  asked: ['asked', 'waiting', 'expires after'],
  answered: ['answered', 'done'],
  expired: ['expired unanswered', 'cancelled'],
  step: ['finished in a child graph', 'running'],
  sent: ['sent', 'running'],
  'effect succeeded': ['applied', 'done'],
  'effect failed': ['not applied', 'failed', 'retry after'],
  'effect unknown': ['outcome unknown', 'blocked', 'next look after'],
  'effect in_doubt': ['failed, and may have taken effect', 'blocked', 'retry after'],
  running: ['run ready to go on', 'running'],
};

const sources = { input: 'New turn', update: 'State edited', fork: 'Forked', prune: 'Oldest checkpoint kept' };

const When = ({ time }) => html`<time datetime=${time} title=${fullTime(time)}>${clock(time)}</time>`;

function Moment({ moment: m, effects }) {
  const ofRun = !m.path && !m.key && m.kind !== 'crash' && m.kind !== 'running';
  const [what, status, wait = 'wakes after'] = (!ofRun && moments[m.kind]) || [`run ${m.kind}`, m.kind];
  const subject = m.key ? `effect ${effects.get(m.key) ?? m.key}` : m.path;
  return html`
    <li class="moment" data-status=${status}>
      <${When} time=${m.time} />
      <div>
        ${subject && html`<code>${visible(subject)}</code> `}<span class="what">${what}</span>
        <span class="muted">
          ${m.attempt > 0 && ` · attempt ${m.attempt}`}${m.until && ` · ${wait} ${duration(new Date(m.until) - new Date(m.time))}`}
        </span>
        ${m.error && html`<p class="reason"><${Text} text=${m.error} limit=${300} /></p>`}
      </div>
    </li>`;
}

function Fork({ thread, checkpoint, onClose }) {
  const action = useAction();
  const [repeats, setRepeats] = useState(); // the refusal that names an effect
  const [agreed, setAgreed] = useState(false);
  async function fork() {
    try {
      await act('fork', thread.thread, { checkpoint, repeat_effects: agreed });
    } catch (error) {
      if (error.status === 428) setRepeats(error.message);
      throw error;
    }
  }
  return html`
    <${Confirm} title="Fork from checkpoint ${checkpoint}?" verb="Fork" action=${action} onConfirm=${fork} onClose=${onClose}>
      <p>The thread goes back to that state, and what followed runs afresh. The branch that it leaves stays in the timeline,
        and an unfinished run is cancelled.</p>
      <${Problem} error=${action.error?.status === 428 || !action.error ? repeats && { message: repeats } : action.error} />
      ${repeats && html`<label class="choice">
        <input type="checkbox" checked=${agreed} onChange=${(e) => setAgreed(e.target.checked)} /> Let those effects happen a second time
      </label>`}
    <//>`;
}

function Checkpoint({ thread, checkpoint: c, took, longest, left, onFork }) {
  const [open, setOpen] = useState(false);
  const changes = c.changes ?? [];
  const title = c.source === 'step' ? c.ran?.map(nodeName).join(', ') : sources[c.source];
  return html`
    <li class="checkpoint ${left ? 'left' : ''}" data-checkpoint=${c.id}>
      <${When} time=${c.time} />
      <details ontoggle=${(e) => setOpen(e.target.open)}>
        <summary>
          <strong>${title}${c.source === 'fork' && ` from ${c.parent}`}</strong>
          <span class="muted paths">${left ? 'left by a fork' : visible([...new Set(changes.slice(0, 8).map((x) => x.path))].join(', '))}</span>
          ${took >= 0 && html`
            <span class="bar" aria-hidden="true"><span style=${{ width: `${(100 * took) / longest}%` }}></span></span>
            <span class="took" title="Since the checkpoint before, waits included">${took ? duration(took) : '<1 ms'}</span>`}
        </summary>
        ${open && html`<div class="changes">
          <p class="muted">Checkpoint ${c.id} · step ${c.step}${c.next && ` · next: ${c.next.map(nodeName).join(', ')}`}</p>
          <${Several} items=${changes}>${(x) => html`
            <p><span class="op">${x.op}</span> <code>${visible(x.path) || 'the state'}</code></p>
            ${'value' in x && html`<${Json} value=${x.value} />`}`}
          <//>
          <div class="buttons">
            <a class="button" href=${link({ thread: thread.thread, tab: 'state', at: c.id })}>State here</a>
            <button onClick=${onFork}>Fork from here…</button>
          </div>
        </div>`}
      </details>
    </li>`;
}

export function Timeline({ thread }) {
  const [pages, setPages] = useState([]); // the "before" of each older page that led here
  const [forking, setForking] = useState();
  const older = useData('history', pages.length ? { id: thread.thread, before: pages.at(-1) } : null);
  const page = (pages.length && older.data) || thread.history;
  const checkpoints = page.checkpoints ?? [];

  const times = new Map(checkpoints.map((c) => [c.id, new Date(c.time)]));
  const took = (c) => (c.source === 'step' && times.has(c.parent) ? times.get(c.id) - times.get(c.parent) : -1);
  const longest = Math.max(1, ...checkpoints.map(took));
  const current = new Set(page === thread.history ? lineage(checkpoints) : checkpoints);
  const effects = new Map(thread.effects?.map((e) => [e.key, e.name]));

  return html`
    <div class="scroll" key=${pages.length}>
      <${Problem} error=${older.error} />
      <ol class="timeline" aria-label="Newest first">${checkpoints.flatMap((c) => [
        html`<${Several} key="then ${c.id}" items=${c.then?.toReversed() ?? []} step=${20}>
          ${(m) => html`<${Moment} moment=${m} effects=${effects} />`}
        <//>`,
        html`<${Checkpoint} key=${c.id} thread=${thread} checkpoint=${c} took=${took(c)} longest=${longest}
          left=${!current.has(c)} onFork=${() => setForking(c.id)} />`,
      ])}</ol>
      <div class="buttons">
        ${pages.length > 0 && html`<button onClick=${() => setPages(pages.slice(0, -1))}>Newer checkpoints</button>`}
        ${page.next && html`<button onClick=${() => page.next !== pages.at(-1) && setPages([...pages, page.next])}>Older checkpoints</button>`}
      </div>
      ${forking && html`<${Fork} thread=${thread} checkpoint=${forking} onClose=${() => setForking()} />`}
    </div>`;
}
