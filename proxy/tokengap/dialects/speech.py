"""Read OpenAI's audio API: speech as bare audio or as events, and transcription as events."""

import re

from tokengap.dialects.base import AUDIO, TEXT, Dialect, Event
from tokengap.dialects.usage import note_usage
from tokengap.model.terms import Api

_WAV_HEADER_BYTES = 128  # the most that encoders write, and under 3 ms of sound


class Speech(Dialect):
    api = Api.SPEECH
    paths = re.compile(r"/audio/speech$")
    ends_at_done = True

    @staticmethod
    def recognises(event: Event) -> bool:
        return bool(event.get("type", "").startswith("speech.audio."))

    def read(self, event: Event) -> None:
        if event["type"] == "speech.audio.done":
            self.end()
            note_usage(self, event.get("usage") or {})
        elif event.get("audio") or event.get("audio_data"):  # OpenAI; Mistral
            self.emit(AUDIO)
        elif event["type"].endswith(".delta"):
            self.emit_named("audio", event)


class BareAudio(Speech):
    """Each read is a chunk, except a WAV header, which servers send before they have any sound."""

    _start = b""

    @property
    def may_end(self) -> bool:
        return self.emitted > 0

    def read_audio(self, data: bytes) -> None:
        if not self.emitted:
            self._start += data[: _WAV_HEADER_BYTES + 1]
            if b"RIFF".startswith(self._start[:4]) and len(self._start) <= _WAV_HEADER_BYTES:
                return
        self.emit(AUDIO)


class Transcription(Dialect):
    api = Api.OTHER
    sentences = ends_at_done = True

    @staticmethod
    def recognises(event: Event) -> bool:
        return bool(event.get("type", "").startswith("transcript.text."))

    def read(self, event: Event) -> None:
        if event["type"] == "transcript.text.done":
            self.end()
            note_usage(self, event.get("usage") or {})
        elif text := event.get("delta") or event.get("text"):
            self.emit(TEXT, text)
