"""CPython alone: JSON documents, source trees and text, all from the standard library."""

import ast
import json
import pickle
import random
import zlib
from collections import defaultdict

rng = random.Random(1)
words = [f"w{rng.getrandbits(rng.randint(8, 60)):x}" for _ in range(5_000)]


def text(most_words: int) -> str:
    return " ".join(rng.choices(words, k=rng.randint(1, most_words)))


articles = [
    {"id": number, "title": text(8), "body": text(300), "tags": rng.sample(words, 4)}
    for number in range(6_000)
]
source = "\n".join(
    f"def {name}(items):\n    return {{x: [y * 2 for y in x if y != {text(4)!r}] for x in items}}"
    for name in words[:1_500]
)

for _ in range(3):
    articles = pickle.loads(pickle.dumps(json.loads(json.dumps(articles))))
    index: defaultdict[str, list[int]] = defaultdict(list)
    for number, article in enumerate(articles):
        for word in set(str(article["body"]).split()):
            index[word].append(number)
    tree = ast.parse(source)
    code = compile(tree, "generated", "exec")
    print(zlib.crc32(json.dumps(index, sort_keys=True).encode()), len(code.co_consts))
