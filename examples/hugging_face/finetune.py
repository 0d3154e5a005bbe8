"""A fine-tuning of a small BERT. The three lines that name `TunekitCallback` were added."""

from itertools import product

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

from tunekit.callbacks.transformers import TunekitCallback

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = ["film", "meal", "hotel", "concert"]


def reviews(tokenizer, bad, good):
    return [
        {**tokenizer(f"The {thing} was {word}."), "labels": int(word in good)}
        for thing, word in product(THINGS, bad + good)
    ]


def finetune(params):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    trainer = Trainer(
        AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2),
        TrainingArguments("output", num_train_epochs=3, eval_strategy="epoch", **params),
        train_dataset=reviews(tokenizer, ["awful", "dull", "bad"], ["superb", "lovely", "good"]),
        eval_dataset=reviews(tokenizer, ["dreadful", "poor"], ["splendid", "great"]),
        processing_class=tokenizer,
        callbacks=[TunekitCallback()],
    )
    trainer.train(resume_from_checkpoint=TunekitCallback.checkpoint())
    trainer.save_model("model")
