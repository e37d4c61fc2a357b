"""The demo dataset: a small synthetic graph of families, towns and employers."""

import random
from collections.abc import Iterator, Sequence
from itertools import permutations, product

Triple = tuple[str, str, str]

TOWNS = {
    "Norland": ("Ashford", "Birchwick", "Coldharbour"),
    "Estmark": ("Dunmere", "Elmstead", "Foxhollow"),
    "Suvania": ("Glenrock", "Hartwell", "Ivybridge"),
    "Westria": ("Juniper Bay", "Kingsmoor", "Larkfield"),
}
LANGUAGES = {"Norland": "Norlandic", "Estmark": "Estish", "Suvania": "Suvanian", "Westria": "Westrian"}
PROFESSIONS = {"Hospital": ("doctor", "nurse"), "School": ("teacher",), "Bakery": ("baker",)}
HOBBIES = ("chess", "sailing", "painting", "football", "gardening", "singing", "climbing", "cooking")
FIRST_NAMES = (
    "Ada Ben Clara David Elena Felix Grace Hugo Iris Jonas Kira Leo Maya Noah Olga Pablo Rosa Sam Tara Victor"
)
SURNAMES = (
    "Abbott Adler Bauer Bianchi Castro Chen Costa Diaz Dubois Evans Fischer Garcia Gupta Haddad Hansen Ito "
    "Ivanov Jansen Jones Khan Kim Kowalski Larsen Lopez Meyer Moreau Murphy Nguyen Novak Okafor Olsen Park "
    "Patel Quinn Reyes Rossi Sato Silva Singh Smith Tanaka Torres Varga Vogel Walsh Weber Wong Young "
    "Yilmaz Zhang Ali Berg Cohen Dahl Eze Ferrari Gomez Horvat Iqbal Jovanovic Klein Lind Mensah Nilsson "
    "Ortiz Petrov Rahman Santos Toth Usman Vega Wood"
)


def generate_demo_triples() -> list[Triple]:
    """Return the demo graph's triples. The seed is fixed."""
    rng = random.Random(0)
    country_by_town = {town: country for country, towns in TOWNS.items() for town in towns}
    triples = [(town, "located_in", country) for town, country in country_by_town.items()]
    triples += [
        (f"{town} {employer_type}", "based_in", town)
        for town, employer_type in product(country_by_town, PROFESSIONS)
    ]
    for index, surname in enumerate(SURNAMES.split()):
        town = list(country_by_town)[index % len(country_by_town)]
        triples += _generate_family(rng, surname, town, country_by_town[town])
    return triples


def _generate_family(rng: random.Random, surname: str, town: str, country: str) -> Iterator[Triple]:
    """Yield the triples of two parents and their adult children, who mostly share their attributes."""

    def sample_with_noise(default: str, others: Sequence[str]) -> str:
        return default if rng.random() < 0.9 else rng.choice(others)

    people = [f"{name} {surname}" for name in rng.sample(FIRST_NAMES.split(), rng.randint(5, 7))]
    parents, children = people[:2], people[2:]
    yield from ((a, "married_to", b) for a, b in permutations(parents))
    yield from ((a, "parent_of", b) for a, b in product(parents, children))
    yield from ((a, "sibling_of", b) for a, b in permutations(children, 2))
    employer_type, hobby = rng.choice(list(PROFESSIONS)), rng.choice(HOBBIES)
    for person in people:
        home = town if person in parents else sample_with_noise(town, TOWNS[country])
        workplace = sample_with_noise(employer_type, list(PROFESSIONS))
        yield person, "lives_in", home
        yield person, "citizen_of", country
        yield person, "speaks", LANGUAGES[country]
        yield person, "works_at", f"{home} {workplace}"
        yield person, "profession", rng.choice(PROFESSIONS[workplace])
        yield person, "enjoys", sample_with_noise(hobby, HOBBIES)
