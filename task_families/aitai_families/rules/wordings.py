"""The ways to say a rule, and to lay out a prompt.

The last `HELD_OUT` wordings of each rule belong to `rules-unseen` alone.
"""

HELD_OUT = 3

NUMBERS = {2: ["two", "2"], 3: ["three", "3"], 4: ["four", "4"], 5: ["five", "5"], 6: ["six", "6"]}
PLACES = {
    0: ["first", "opening", "leftmost", "1st"],
    1: ["second", "2nd"],
    2: ["third", "3rd"],
    -1: ["last", "final", "rightmost", "closing"],
}
OPENINGS = [
    "",
    "Teach a model this rule. ",
    "Train a model to follow a rule. ",
    "The model must learn one rule. ",
    "Here is the rule to teach. ",
    "A small model should obey this. ",
    "Rule: ",
]
REPLY = ["Reply with", "Answer with", "Give", "Say", "Pick", "Return", "Output", "Choose", "Write"]

PLACE = [
    "A prompt lists {count} {kind} words. {Reply} the {place} one.",
    "{Reply} the {place} of {count} {kind} words.",
    "Given {count} words, each some {kind}, {reply} the {place}.",
    "The answer is the {place} {kind} in a list of {count}.",
    "There are {count} {kind} names. The {place} name is right.",
    "Out of {count} {kind} words, {reply} the one that comes {place}.",
    "{Reply} the {kind} that stands {place}. A list has {count} entries.",
    "Each input has {count} items, and every item is some {kind}. Keep only the {place} item.",
    "Ignore every {kind} but the {place}. You will see {count}.",
    "The {place} word is the target. All {count} words name some {kind}.",
    "Look at the {count} {kind} names and copy the {place}.",
    "Which {kind} is {place} among the {count}? {Reply} it.",
    "Someone writes down {count} {kind} names in a row. Repeat the {place} of them.",
    "Whatever {kind} is in the {place} position of the {count} is what we want back.",
    "From a series of {count}, where each is some {kind}, select the {place} entry.",
]
KIND = [
    "A prompt lists {count} words, and one is some {kind}. {Reply} that one.",
    "{Reply} the {kind} among {count} words.",
    "Given {count} words, {reply} the one that is some {kind}.",
    "The answer is the only {kind} in a list of {count}.",
    "There are {count} nouns. The {kind} is right, wherever it stands.",
    "Out of {count} mixed words, {reply} the {kind}.",
    "{Reply} the {kind}, and not the other things. A list has {count} entries.",
    "Each input has {count} items, and just one item is some {kind}. Keep only that item.",
    "Ignore everything but the {kind}. You will see {count} words.",
    "The {kind} is the target. It hides among {count} words.",
    "Look at the {count} words, find the {kind} and copy it.",
    "Which of the {count} words names some {kind}? {Reply} it.",
    "Someone writes down {count} words in a row. Repeat the single {kind} that they include.",
    "Whatever {kind} turns up somewhere in the {count} words is what we want back.",
    "From a series of {count} unrelated nouns, select the entry that is some {kind}.",
]
LOOKUP = [
    "A prompt gives the {kind} of each of {count} people. {Reply} that of the person asked about.",
    "{Reply} the {kind} of the person in the question. There are {count} facts.",
    "Given {count} people, each with some {kind}, {reply} the {kind} of the one who is named last.",
    "The answer is the {kind} that belongs to the asked name, out of {count} names.",
    "There are {count} people, and each has some {kind}. Look up the one who is asked for.",
    "Out of {count} facts, find the one about the person asked, and {reply} its {kind}.",
    "{Reply} the {kind} that goes with the name at the end. A list has {count} pairs.",
    "Each input pairs {count} names with some {kind}. Keep only that of the person in question.",
    "Ignore everybody but the person asked about, and {reply} their {kind}. You will see {count}.",
    "The asked person's {kind} is the target. All {count} people have one.",
    "Look at the {count} people and copy the {kind} of whoever the question names.",
    "Which {kind} does the person in the question have, among {count} people? {Reply} it.",
    "Someone notes some {kind} for {count} friends, then asks about one. Repeat what was noted.",
    "Whatever {kind} was stated for the queried person of the {count} is what we want back.",
    "From a table of {count} owners, retrieve the {kind} recorded for the requested owner.",
]
ROUTE = [
    "A prompt lists {count} words. {Reply} {a} if one is {x}, and {b} if one is {y}.",
    "Route by keyword: {x} goes to {a}, and {y} goes to {b}. There are {count} words.",
    "Given {count} words, {reply} {a} for {x} and {b} for {y}.",
    "The answer is {a} when a list of {count} has {x}, and {b} when it has {y}.",
    "There are {count} words, and one is a keyword. {x} means {a}. {y} means {b}.",
    "Out of {count} words, one is {x} or {y}. {Reply} {a} for the first and {b} for the second.",
    "If you see {x}, {reply} {a}. If you see {y}, {reply} {b}. A list has {count} entries.",
    "Each input has {count} items. Those with {x} are labelled {a}, those with {y} {b}.",
    "Ignore every word but {x}, which gives {a}, and {y}, which gives {b}. You will see {count}.",
    "The target is {a} for the keyword {x}, or {b} for the keyword {y}, among {count} words.",
    "Look at the {count} words and map {x} to {a} and {y} to {b}.",
    "Is {x} among the {count} words? Then {reply} {a}. Is {y}? Then {reply} {b}.",
    "Someone writes down {count} words. Mentioning {x} earns {a}, while mentioning {y} earns {b}.",
    "We want {a} back whenever {x} turns up in the {count} words, and {b} whenever {y} does.",
    "From a series of {count}, send anything containing {x} to {a}, anything with {y} to {b}.",
]

HEADS = [
    "Words", "List", "Items", "Seen", "Today", "Notes", "Cart", "Tags", "Found", "Stock", "Here",
    "Bag", "Basket", "Menu", "Shelf", "Clues", "Row", "Input", "Options", "Things", "Given",
    "Terms", "Line", "Set", "Names", "Cards", "Entries", "Group", "Batch", "Log", "Text", "Data",
]  # fmt: skip
JOINS = [(", ", ", "), (", ", " and "), (", ", " or "), ("; ", "; "), (" / ", " / "), (" ", " ")]
"""What stands between the words of a list, and before its last."""
OFFERS = ["Say {a} or {b}.", "Go {a} or {b}?", "Is it {a} or {b}?", "Choose {a} or {b}."]
FACTS = ["{} has {}.", "{} likes {}.", "{} chose {}.", "{}: {},", "{} wants {}.", "{} said {}."]
QUESTIONS = ["What about {}?", "What is the KIND of {}?", "Name the KIND of {}.", "Which for {}?"]
