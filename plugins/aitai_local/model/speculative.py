"""Speculative decoding: guesses a reply's next tokens from the n-grams of earlier replies.

One pass can check many guessed tokens. A guess is kept only where it equals the token that is then
drawn, so guesses change the time that sampling takes, and not what it gives.
"""

from collections.abc import Sequence

TRUST = {24: 1.0, 8: 0.99, 3: 0.95, 1: 0.6}
"""How far a guess is believed, by the number of tokens that matched. Longest first."""
WORTH = 0.7
"""A guess ends before the chance that all of it is right falls below this."""
READ = 0.99
"""The probability given to each token of a reply that is only read."""
MOST_CONTEXTS = 100_000


class Speculator:
    def __init__(self) -> None:
        self._probs: dict[tuple[int, ...], dict[int, float]] = {}

    def record(self, before: Sequence[int], token: int, probability: float) -> None:
        """Half of a token's probability comes from the last time that its context was seen."""
        if len(self._probs) > MOST_CONTEXTS:
            self._probs.clear()
        for context in {tuple(before[-length:]) for length in TRUST}:
            earlier = self._probs.get(context)
            probs = {each: p / 2 for each, p in (earlier or {}).items() if p > 0.05}
            probs[token] = probs.get(token, 0) + (probability / 2 if earlier else probability)
            self._probs[context] = probs

    def read(self, reply: Sequence[int]) -> None:
        """Record a whole reply whose probabilities are not known."""
        for place, token in enumerate(reply):
            self.record(reply[max(0, place - max(TRUST)) : place], token, READ)

    def guess(self, before: Sequence[int], most: int) -> list[int]:
        tokens, chance = list(before[-max(TRUST) :]), 1.0
        given = len(tokens)
        while len(tokens) - given < most:
            for length, trust in TRUST.items():
                if probs := self._probs.get(tuple(tokens[-length:])):
                    token = max(probs, key=probs.__getitem__)
                    chance *= trust * probs[token]
                    break
            if not probs or chance < WORTH:
                break
            tokens.append(token)
        return tokens[given:]
