"""Sign a scikit-learn model, load it from a loopback Hub, and see two bad loads refused.

Run `python -m examples.signed_bundle` in a checkout. It needs scikit-learn and the `sign` extra,
and touches only a temporary folder.
"""

import os
import tempfile
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from testkit.hub import Hub

REPO = "acme/spam-filter"
MESSAGES = {
    "win a free prize now": 1,
    "claim your free money": 1,
    "cheap prize, click now": 1,
    "lunch at noon tomorrow?": 0,
    "notes from the meeting": 0,
    "the meeting moved to noon": 0,
}
SAMPLES = ["a free prize for you", "see you at the meeting"]


class SpamFilter:
    def __init__(self) -> None:
        self.labels = ["ham", "spam"]
        self.vectorizer = TfidfVectorizer()
        features = self.vectorizer.fit_transform(MESSAGES)
        self.classifier = LogisticRegression().fit(features, list(MESSAGES.values()))

    def predict(self, text: str) -> dict[str, str | float]:
        (scores,) = self.classifier.predict_proba(self.vectorizer.transform([self.clean(text)]))
        return {"label": self.labels[scores.argmax()], "score": float(scores.max())}

    def clean(self, text: str) -> str:
        return text.strip()


def main(hub: Hub, folder: Path) -> None:
    # Imported here, since huggingface_hub reads its settings from the environment on import.
    from modelvet_hub import ModelRejectedError
    from modelvet_hub.bundle import ModelValidationError, load_model, save_model
    from testkit.publisher import Publisher

    publisher = Publisher(folder)  # makes a throwaway key; gpg makes a real one

    print("1. The publisher saves, signs and uploads the model.")
    bundle = save_model(
        SpamFilter(),
        folder / "bundle",
        repo_id=REPO,
        key=publisher.secret,
        parts={"vectorizer": "pickle", "classifier": "joblib", "labels": "json"},
        samples=SAMPLES,
        tolerance=1e-9,
    )
    hub.add_folder(REPO, bundle)

    print("2. A user who trusts the key loads it.")
    model = load_model(REPO, trusted_keys=publisher.keys)
    for text in SAMPLES:
        print(f"   {text!r} -> {model.predict(text)['label']}")

    print("3. The user's copy of the code drifts.")
    SpamFilter.clean = lambda self, text: text[:8]  # type: ignore[method-assign]
    try:
        load_model(REPO, trusted_keys=publisher.keys)
    except ModelValidationError as error:
        print(f"ModelValidationError: {error}")
    else:
        raise SystemExit("The drift went unnoticed.")

    print("4. Someone swaps the labels in the repo.")
    (bundle / "parts/3-labels/part.json").write_text('["spam", "ham"]')
    hub.add_folder(REPO, bundle)
    try:
        load_model(REPO, trusted_keys=publisher.keys)
    except ModelRejectedError as error:
        print(f"ModelRejectedError: {error}")
    else:
        raise SystemExit("The tampering went unnoticed.")


if __name__ == "__main__":
    with Hub() as loopback, tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            HF_ENDPOINT=loopback.endpoint,
            HF_HOME=scratch,
            HF_HUB_CACHE=f"{scratch}/hub",
            HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
            HF_HUB_OFFLINE="0",
            no_proxy="127.0.0.1,localhost",
        )
        main(loopback, Path(scratch))
