"""scikit-learn: a text classifier, a random forest and clustering, on generated data."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB

rng = np.random.default_rng(1)
topics = rng.integers(0, 5, 4_000)
texts = [" ".join(f"w{word + topic}" for word in rng.zipf(1.3, 60)) for topic in topics]
counts = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts)
print(counts.shape, f"{MultinomialNB().fit(counts, topics).score(counts, topics):.3f}")

features, labels = make_classification(4_000, 20, n_informative=10, random_state=1)
forest = RandomForestClassifier(30, random_state=1).fit(features[:3_000], labels[:3_000])
print(f"{forest.score(features[3_000:], labels[3_000:]):.3f}")
print(f"{KMeans(8, n_init=3, random_state=1).fit(features).inertia_:.4g}")
