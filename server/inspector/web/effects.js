// The effect ledger, and the form that settles an effect whose outcome is unknown or in doubt.
import { html, useState } from './lib/preact.js';
import { act, useAction } from './api.js';
import { count, visible } from './format.js';
import { Ago, Badge, Confirm, Empty, Problem, Several, Text, Value } from './parts.js';
import { looseJSON } from './question.js';

// unsettled lists the effects that only a person can settle. Among them are a pending one whose sender
// died, and one in doubt that has kept a call from running, as its note says.
export const unsettled = (thread) => (thread.effects ?? []).filter((e) =>
  e.status === 'unknown' || e.note || (e.status === 'pending' && !thread.held && thread.status !== 'running'));

function Facts({ effect: e }) {
  return html`
    <dl class="fields facts">
      <dt>Key</dt><dd><code>${visible(e.key)}</code></dd>
      ${e.input != null && html`<dt>Input</dt><dd><${Value} value=${e.input} /></dd>`}
      ${e.result != null && html`<dt>Result</dt><dd><${Value} value=${e.result} /></dd>`}
      ${e.error && html`<dt>Error</dt><dd><${Text} text=${e.error} /></dd>`}
      ${e.note && html`<dt>Note</dt><dd><${Text} text=${e.note} /></dd>`}
    </dl>`;
}

export function Ledger({ thread }) {
  const effects = thread.effects?.toReversed() ?? [];
  return html`
    <div class="scroll">
      ${!effects.length && html`<${Empty}>This thread has made no effects.<//>`}
      <${Several} items=${effects}>${(e) => html`
        <article class="effect" key=${e.key}>
          <h3>${visible(e.name)} <${Badge} status=${e.status} /></h3>
          <p class="muted">
            ${[visible(e.path), `run ${e.run}`, count(e.attempts, 'send'), e.checked && 'confirmed by a check',
              e.resolved && 'resolved by an operator', e.undone && 'undone', e.unclaimed && 'kept for an equal request'].filter(Boolean).join(' · ')} · <${Ago} time=${e.updated} />
          </p>
          <${Facts} effect=${e} />
          ${e.status === 'in_doubt' && !e.note && html`<${Verdict} thread=${thread.thread} effect=${e} />`}
        </article>`}
      <//>
    </div>`;
}

function Resolve({ thread, effect, applied, onClose }) {
  const action = useAction();
  const [result, setResult] = useState('');
  async function resolve() {
    const field = applied && result.trim() ? `,"result":${looseJSON(result)}` : '';
    await act('resolve', thread, `{"key":${JSON.stringify(effect.key)},"applied":${applied}${field}}`);
  }
  return html`
    <${Confirm} title="Record ${visible(effect.name)} as ${applied ? 'applied' : 'not applied'}?"
      verb=${applied ? 'Record as applied' : 'Record as not applied'} action=${action} onConfirm=${resolve} onClose=${onClose}>
      ${applied ? html`
        <p>It will not be sent again.</p>
        <label for="result">What the call would have returned, as JSON or plain text. Leave it empty for the zero value.</label>
        <textarea id="result" class="code" rows="3" value=${result} onInput=${(e) => setResult(e.target.value)} />`
        : html`<p>The run may send it again. If the first one did land, or still can, it will happen twice.</p>`}
      <${Problem} error=${action.error} />
    <//>`;
}

function Verdict({ thread, effect }) {
  const [choice, setChoice] = useState();
  return html`
    <div class="buttons">
      <button onClick=${() => setChoice({ applied: true })}>It was applied…</button>
      <button onClick=${() => setChoice({ applied: false })}>It was not applied…</button>
    </div>
    ${choice && html`<${Resolve} thread=${thread} effect=${effect} applied=${choice.applied} onClose=${() => setChoice()} />`}`;
}

export function Unknown({ thread, effect }) {
  const doubt = effect.status === 'in_doubt' ? 'its error leaves open whether it took effect' : 'its outcome is unknown';
  return html`
    <section class="card" data-status="blocked" aria-label="Unknown effect">
      <div>
        <h2>Did <code>${visible(effect.name)}</code> happen?</h2>
        <${Facts} effect=${effect} />
      </div>
      <div class="reply">
        <p>It was sent <${Ago} time=${effect.started} />, and ${doubt}. Look for it in the receiving system, then record what you found.</p>
        <${Verdict} thread=${thread} effect=${effect} />
      </div>
    </section>`;
}
