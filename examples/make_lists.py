"""Write the tutorial's two files into the working directory: links.csv and pages.csv.

There are 3,000 pages on three topics. Most links stay within a site of 50 pages, and a site keeps
to one topic. Each page has three noisy scores that hint at its topic.
"""

import numpy as np
import pandas as pd

PAGES, LINKS, SITE = 3000, 30_000, 50
TOPICS = np.array(["arts", "science", "sport"])

rng = np.random.default_rng(0)
source = rng.integers(PAGES, size=LINKS)
nearby = source // SITE * SITE + rng.integers(SITE, size=LINKS)
popular = (PAGES ** rng.random(LINKS)).astype(int) * 7 % PAGES
target = np.where(rng.random(LINKS) < 0.9, nearby, popular)
pd.DataFrame({"source": source, "target": target}).to_csv("links.csv", index=False)

topic = np.arange(PAGES) // SITE % len(TOPICS)
scores = (np.eye(len(TOPICS))[topic] + rng.normal(size=(PAGES, len(TOPICS)))).round(2)
pages = pd.DataFrame(scores, columns=["a", "b", "c"]).assign(topic=TOPICS[topic])
pages.to_csv("pages.csv", index_label="id")
