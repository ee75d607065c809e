"""Trains a Keras model on the dataset that train_data.py builds.

Usage: python examples/train_keras.py DIR
"""

import sys

import keras

import preshuffle

EPOCHS = 3


def main(folder: str) -> None:
    train, test = preshuffle.load(folder, "train"), preshuffle.load(folder, "test")

    point = keras.Input([2], name="point")
    hidden = keras.layers.Dense(16, activation="relu")(point)
    odds = keras.layers.Dense(len(train.class_names), activation="softmax")(hidden)
    model = keras.Model({"point": point}, odds)
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])

    # One dataset holds all the epochs, so that each has an order of its own.
    batches = train.as_tf_dataset(epochs=EPOCHS, label="label")
    model.fit(batches, epochs=EPOCHS, steps_per_epoch=len(train), shuffle=False, verbose=2)

    _, accuracy = model.evaluate(test.as_tf_dataset(label="label"), verbose=0)
    print(f"test accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
