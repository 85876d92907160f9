"""The suite's tasks: what a user would say of each, and where its rows come from."""

import functools
from collections.abc import Callable, Collection, Mapping

import attrs

from aitai_table.suite import sources
from aitai_table.suite.sources import Rows


@attrs.frozen
class RealTask:
    description: str
    rows: Callable[[], Rows]


def _intents(read: Callable[[Collection[str]], Rows], about: str, names: str) -> RealTask:
    labels = names.split()
    description = f"Name the intent of {about}. Reply with one of: {', '.join(labels)}."
    return RealTask(description, functools.partial(read, labels))


def _span(folder: str, slot: str, what: str, said: str) -> RealTask:
    description = f"Copy the words that give {what} from {said}, and no others."
    return RealTask(description, functools.partial(sources.spans, folder, slot))


def _rule(name: str, description: str) -> RealTask:
    return RealTask(description, functools.partial(sources.induction, name))


BOOKING = "what a caller says while booking a table"
TASKS: Mapping[str, RealTask] = {
    "accounts": _intents(
        sources.clinc,
        "a request to a bank's assistant",
        "freeze_account routing pin_change bill_due pay_bill account_blocked interest_rate "
        "min_payment bill_balance transfer",
    ),
    "dining": _intents(
        sources.clinc,
        "a question about food or restaurants",
        "food_last confirm_reservation how_busy ingredients_list calories nutrition_info recipe "
        "restaurant_reviews restaurant_reservation meal_suggestion",
    ),
    "home": _intents(
        sources.clinc,
        "a request to a home assistant",
        "what_song play_music todo_list_update reminder reminder_update calendar_update "
        "order_status update_playlist shopping_list calendar",
    ),
    "driving": _intents(
        sources.clinc,
        "a driver's request to an assistant",
        "current_location oil_change_when oil_change_how uber traffic tire_pressure "
        "schedule_maintenance gas mpg distance",
    ),
    "work": _intents(
        sources.clinc,
        "an employee's question",
        "pto_request_status next_holiday insurance_change insurance meeting_schedule payday taxes "
        "income rollover_401k pto_balance",
    ),
    "cards": _intents(
        sources.banking77,
        "a bank customer's message about a card",
        "card_arrival card_linking card_delivery_estimate card_not_working lost_or_stolen_card "
        "contactless_not_working compromised_card card_swallowed card_about_to_expire "
        "activate_my_card",
    ),
    "transfers": _intents(
        sources.banking77,
        "a bank customer's message about moving money",
        "cancel_transfer transfer_not_received_by_recipient declined_transfer pending_transfer "
        "transfer_timing transfer_fee_charged failed_transfer transfer_into_account "
        "beneficiary_not_allowed receiving_money",
    ),
    "date": _span("restaurant8k", "date", "the date", BOOKING),
    "time": _span("restaurant8k", "time", "the time of day", BOOKING),
    "people": _span("restaurant8k", "people", "who or how many will come", BOOKING),
    "surname": _span("restaurant8k", "last_name", "the last name", BOOKING),
    "city": _span("dstc8/Events_1", "city_of_event", "the city", "a request to find an event"),
    "passive": _rule("active_to_passive", "Rewrite a short sentence in the passive voice."),
    "negation": _rule("negation", "Negate a factual sentence, changing as little as you can."),
    "number-words": _rule("num_to_verbal", "Write a number under 10,000 in English words."),
    "first-letter": _rule("first_word_letter", "Give the first letter of a word."),
    "second-letter": _rule("second_word_letter", "Give the second letter of a word."),
    "antonym": _rule("antonyms", "Give the opposite of an English word."),
    "sum": _rule("sum", "Add two whole numbers under 100, which have a space between them."),
}
HELD_OUT = ("home", "cards", "time", "city", "number-words", "antonym")
