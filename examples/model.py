"""Any OpenAI-compatible endpoint, chosen by OPENAI_API_KEY, OPENAI_BASE_URL, OPENAI_MODEL and OPENAI_TIMEOUT."""

import os

import holdshort as hs


def name() -> str | None:
    """The model to ask, or None if no endpoint is configured."""
    configured = os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
    return (os.environ.get("OPENAI_MODEL") or "gpt-4o-mini") if configured else None


def ask(model: str, instructions: str, material: str) -> str:
    """One call, for use inside a step."""
    try:
        import openai
    except ImportError:
        raise RuntimeError("A model is configured, but the openai package is missing: pip install openai") from None

    # The step does the retrying, so that every attempt is on record. A local endpoint may want no key.
    key, timeout = os.environ.get("OPENAI_API_KEY") or "none", float(os.environ.get("OPENAI_TIMEOUT") or 60)
    with openai.OpenAI(api_key=key, timeout=timeout, max_retries=0) as client:
        try:
            reply = client.chat.completions.create(
                model=model,
                messages=[{"role": "system", "content": instructions}, {"role": "user", "content": material}],
            )
        except openai.RateLimitError as error:
            if error.code == "insufficient_quota":  # the same status, but waiting won't help
                raise
            seconds = error.response.headers.get("retry-after", "")
            raise hs.RetryAfter(int(seconds) if seconds.isdecimal() else 10) from None
    hs.report(tokens=reply.usage.total_tokens if reply.usage else None)
    if not (answer := reply.choices[0].message.content):
        raise ValueError(f"{model} answered with no text.")
    return answer.strip()
