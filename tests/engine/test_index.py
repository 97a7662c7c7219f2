import random

from fleet.engine.index import Index


def test_an_index_keeps_what_a_dict_of_dicts_would_and_no_empty_key():
    chance, index, model = random.Random(0), Index(), {key: {} for key in range(3)}
    for step in range(3000):
        value, some = chance.randrange(20), chance.sample(range(3), chance.randrange(3))
        old, new = (some, []) if step // 300 % 2 else (chance.sample(range(3), 1), some)
        index.move(value, old, new)
        for key in old:
            model[key].pop(value, None)
        for key in new:
            model[key][value] = None
        assert [index[key] for key in model] == [list(values) for values in model.values()]
        assert index._values.keys() == {key for key, values in model.items() if values}
