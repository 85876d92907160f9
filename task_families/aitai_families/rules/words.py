"""The words of the rules. Each is one token for SmolLM2, after a space."""

import attrs


def _split(text: str) -> list[str]:
    return text.split()


@attrs.frozen
class Words:
    """Public words are for examples and demonstrations. Only the test has the hidden ones."""

    public: list[str] = attrs.field(converter=_split)
    hidden: list[str] = attrs.field(converter=_split)

    def of(self, hidden: bool) -> list[str]:
        return self.hidden if hidden else self.public


KINDS = {
    "animal": Words("cat dog horse cow pig sheep lion bear", "wolf tiger rabbit fox goat monkey"),
    "city": Words(
        "Paris Rome London Berlin Tokyo Madrid Boston Cairo",
        "Vienna Dublin Sydney Moscow Athens Chicago",
    ),
    "colour": Words("red blue green black white pink brown", "grey yellow purple violet scarlet"),
    "country": Words(
        "France Japan Brazil Kenya Canada Egypt Norway Peru",
        "Spain India Mexico Italy China Sweden",
    ),
    "drink": Words("tea coffee milk juice beer soda cider", "wine water cocoa whiskey rum"),
    "fruit": Words("apple pear banana lemon grape peach plum", "cherry mango lime fig pineapple"),
    "job": Words(
        "doctor farmer teacher pilot nurse lawyer chef baker",
        "dentist soldier judge driver engineer painter",
    ),
    "language": Words(
        "French German Arabic Polish Korean Dutch Hindi Latin",
        "Spanish Italian Russian Greek Turkish Swedish",
    ),
    "metal": Words("gold iron copper tin steel zinc brass", "silver nickel bronze platinum cobalt"),
    "number": Words("two four six eight ten twelve twenty", "three five seven nine eleven fifty"),
    "sport": Words(
        "golf tennis soccer hockey rugby boxing skiing",
        "baseball cricket football swimming basketball",
    ),
    "tree": Words("oak pine maple birch elm cedar palm", "willow spruce fir cypress walnut"),
    "vehicle": Words("car bus train truck boat bike van", "ship taxi tractor plane wagon ferry"),
}
THINGS = Words(
    "chair lamp river door book cloud stone road box wall shoe key pen roof coin bed",
    "hill rope clock window paper bridge garden mirror pillow basket candle ladder letter bottle "
    "carpet tower shadow pocket button island blanket ticket fence tent",
)
"""They are of none of the kinds."""
PEOPLE = Words(
    "Ann Tom Bob Eve Sam Joe Kim Max Ben Amy", "Dan Sue Paul Mary John Lucy Peter Alice David Emma"
)
KEYWORDS = [
    "urgent", "refund", "broken", "late", "error", "please", "help", "cancel", "thanks", "invoice",
    "password", "delivery", "sorry", "free", "sale", "secret", "warning", "update", "meeting",
    "payment", "question", "offer", "danger", "winner", "private", "report", "missing", "alert",
    "draft", "spam", "crash", "login", "bonus", "repair", "holiday", "receipt", "deadline",
    "discount", "complaint",
]  # fmt: skip
LABELS = [
    "yes/no", "left/right", "up/down", "north/south", "east/west", "hot/cold", "keep/drop",
    "high/low", "stop/go", "good/bad", "day/night", "front/back", "big/small", "fast/slow",
    "old/new", "top/bottom", "true/false", "pass/fail", "buy/sell",
]  # fmt: skip
