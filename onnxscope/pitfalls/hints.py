"""The reply to each answer of each exercise, in the order of the course. Students: this file has spoilers.

Each function gets an answer that has the right form. A hint says what the answer would mean, or which slip
leads to it, and never gives the right one away. The tests hold these numbers against runs of the models.
"""

from onnxscope.pitfalls.feedback import Feedback, right, wrong

_NO_SUCH_NODE = "The graph shows no node of that name. Click a node, and copy its name from the Node tab."


def window_column(column: int) -> Feedback:
    if column == 28:
        return right("The start is -36, so the window comes from the middle of the map, and no node objects.")
    slips = {
        -36: "That is the start as Slice gets it. What does Slice do with a negative start?",
        -9: "That is the position. The model multiplies it by 4, and Slice then interprets the result.",
        -20: "That is the end of the window, as Slice gets it. Look at the operand before it.",
        44: "That is where the window ends. The question is where it begins.",
        12: "That is the first row. The second Slice cuts the columns, which are axis 3.",
        0: "Slice clamps a negative start to 0 only if it is still negative after the length is added.",
    }
    if column in slips:
        return wrong(slips[column])
    if column not in range(64):
        return wrong("The map has the columns 0 to 63, so the window must begin at one of those.")
    side = "right" if column < 28 else "left"
    return wrong(f"It begins further to the {side}. Step to the second Slice, and read its start.")


def crop_size(position: list[int]) -> Feedback:
    rows, columns = (len(range(64)[4 * place : 4 * place + 16]) for place in position)
    if (rows, columns) == (8, 4):
        return right("Slice clamped the bounds, and no later node needs a particular size.")
    if 0 in (rows, columns):
        return wrong("That window is empty, so the Conv fails. Some of the window must stay on the map.")
    made = f"That makes {rows} rows and {columns} columns."
    if (rows, columns) == (4, 8):
        return wrong(f"{made} The first number of the position is for the rows.")
    if (rows, columns) == (16, 16):
        return wrong(f"{made} What does Slice do with an end beyond 64?")
    return wrong(f"{made} Each step of the position moves the window by 4.")


def silent_copy(shape: list[int]) -> Feedback:
    match shape:
        case [1, 0, 6, 6]:
            return right("The second 0 copied the 6. The first 0 kept the result empty, so nothing failed.")
        case [1, 0, 0, 6]:
            return wrong("That is the target which the node was given. Now read the shape of its result.")
        case [1, 0, 1, 6]:
            return wrong("That is what the first Reshape returns, and it equals the target. Step further.")
        case _ if 0 not in shape:
            return wrong("That shape has elements, and a Reshape cannot make elements from an empty tensor.")
    return wrong("No Reshape returns that. Stop at each one, and compare its target with its result.")


def reshape_target(target: list[int]) -> Feedback:
    if min(target) < -1 or target.count(-1) > 1:
        return wrong("The only negative number that Reshape allows is -1, and it allows that only once.")
    match target:
        case [1, -1, 8]:
            return right("It works because no other size is 0. Beside a 0, nothing would decide the -1.")
        case [_, 0, _]:
            return wrong("Without allowzero, that 0 copies axis 1 of the data, which is 8 for every prompt.")
        case [0, _, _]:
            return wrong("That 0 copies axis 0 of the data, which counts the words and not the batch.")
        case [_, _, 0]:
            return wrong("That 0 would copy axis 2 of the data, and the data has only two axes.")
        case [_, -1, _]:
            return wrong("The -1 is in the right place. The other two sizes are the batch and the width.")
    return wrong(f"That fixes the history at a length of {target[1]}. Can Reshape work that size out itself?")


def best_box(box: int) -> Feedback:
    if box == 9:
        return right("It scored 0.27. Only the threshold stood between this picture and a good frame.")
    if box not in range(16):
        return wrong("There are 16 boxes, with the indices 0 to 15.")
    slips = {
        10: "That is the box after the best one. Indices count from 0.",
        6: "You may have swapped the row and the column. The grid is flattened row by row.",
    }
    return wrong(slips.get(box, f"Box {box} scores less than 0.05. Look at the scores that go into Greater."))


def shortest_cache(length: int) -> Feedback:
    if length < 1:
        return wrong("A cache without any token is itself an empty value.")
    if length < 4:
        return wrong(f"With the new token there are {length + 1}, so `distant` on line 16 is still empty.")
    if length > 4:
        return wrong("That is enough, but so is a shorter cache. Line 15 adds the new token first.")
    return right("Until then every call has an empty tensor, and every call is healthy.")


def shared_norm(number: float) -> Feedback:
    if abs(number - 5.851) < 0.012:
        return right("That is the norm of all three images together, so the bright one dims the other two.")
    if 0 < number < 0.001:
        return wrong("That is only the small number which line 13 adds to the norm. Step one node further.")
    if number in (3, 64, 192):
        return wrong("That is a size. The divisor is computed from the numbers inside the images.")
    if abs(number - 1.825) < 0.012:
        return wrong("That is the largest number that gets divided. Look at the Div's second operand.")
    if abs(number - 0.312) < 0.012:
        return wrong("That is the largest result of the division. Look at the Div's second operand.")
    if abs(number - 5.851) < 0.2:
        return wrong("That is close. Give two decimals.")
    size = "larger" if number < 5.851 else "smaller"
    return wrong(
        f"The divisor is {size}. Step to the Div in this exercise's debugger, and read its operands."
    )


def unread_frames(node: str) -> Feedback:
    if node == "node_conv1d_1":
        return right("Its windows of 5 start at 0, 3, … 18, so they read only 23 of its 25 frames.")
    slips = {
        "node_conv1d": "Its last window of 6 starts at 102, and so it ends exactly at 108.",
        "node_avg_pool1d": "Its last window of 4 starts at 48, and so it ends exactly at 52.",
        "node_avg_pool1d_1": "Its input has an odd length, but its last window of 3 ends exactly at 7.",
        "node_conv1d_2": "It has a stride of 1, and such a window always reaches the end.",
        "node_mean": "The mean has no window, and reads every frame.",
    }
    return wrong(slips.get(node, _NO_SUCH_NODE))


def two_frames(samples: int) -> Feedback:
    frames = (samples - 30) // 4
    if frames < 1:
        return wrong("That clip is too short even for one frame, so the model fails.")
    if frames == 1:
        return wrong("That clip still makes one frame. Each stride of 2 doubles what a further frame costs.")
    if samples > 38:
        return wrong(f"That clip makes {frames} frames, but a shorter one already makes two.")
    return right("The first frame costs the receptive field, and each further one costs the total stride.")


def silent_chunk(iteration: int) -> Feedback:
    if iteration == 6:
        return right("The samples 96 to 111 are all 0. The model's output alone would never have told you.")
    if iteration in range(96, 112):
        return wrong("That is a sample inside the gap. Which iteration reads it?")
    if iteration not in range(10):
        return wrong("This clip takes ten iterations, which have the numbers 0 to 9.")
    if iteration == 7:
        return wrong("The sound is back in that chunk. Iterations count from 0.")
    if iteration == 9:
        return wrong("That chunk is shorter than the others, but it is not silent. Look at the values.")
    when = "later" if iteration < 6 else "earlier"
    return wrong(f"That chunk has sound in it. The gap comes {when}.")


def clip_length(samples: int) -> Feedback:
    if samples < 1:
        return wrong("A clip has at least one sample.")
    if samples % 16:
        return wrong("That clip works. For which lengths is the last chunk empty?")
    if samples != 112:
        return wrong(f"That clip fails in iteration {samples // 16}. Where does chunk 7 start?")
    return right("It has seven full chunks, and the eighth starts at its end.")


def loud_band(band: int) -> Feedback:
    if band == 3:
        return right("Two squares in that one band overflow, and the normalization spreads NaN to all eight.")
    if band in (11, 12):
        return wrong("That is a frame in which a square overflows. The bands are axis 1, not axis 2.")
    if band not in range(8):
        return wrong("There are 8 bands, with the indices 0 to 7.")
    slips = {
        2: "That band stays finite. The report's 2 is the number of Infs, not their place.",
        4: "That is the band after the one that overflows. Indices count from 0.",
    }
    return wrong(slips.get(band, f"Band {band} is finite until the normalization. Look before that node."))


def quieter_clip(divisor: int) -> Feedback:
    if divisor < 1:
        return wrong("Give a divisor of 1 or more.")
    if divisor < 3:
        return wrong("That still overflows. How large may the Conv's result be if its square must fit?")
    if divisor > 3:
        return wrong("A smaller divisor is enough. It is the Conv's result that is squared, not the clip.")
    return right("That holds for this clip only, which is why the fix belongs in the model.")


def narrowed_number(node: str) -> Feedback:
    if node == "/Mul":
        return right("Its constant, 2654435761, does not fit into int32, and turns into -1640531535.")
    if node in ("/ArgMax", "/Add"):
        return wrong("Its numbers are at most 12, and are the same in both runs. Step further.")
    if node == "/Mod":
        return wrong(
            "Its result differs, but it only got a wrong operand. Look at the signs of that operand."
        )
    if node in ("/gains/Gather", "/Transpose", "/Sigmoid", "/Mul_1"):
        return wrong("That node returns floats, and only passes the difference on. Look among the integers.")
    if node.startswith("/Constant"):
        return wrong("Give the node that computes a wrong result, and not a constant that it reads.")
    return wrong(_NO_SUCH_NODE)


def slice_end(end: int) -> Feedback:
    if not -(2**31) <= end < 2**31:
        return wrong("That end does not fit into int32, which was the trouble in the first place.")
    rows = len(range(4)[-1:end:-1])
    if rows < 4:
        return wrong(
            f"That keeps {rows} of 4 rows. The end is left out, and a negative end has 4 added to it."
        )
    if end < -5:
        return wrong("That works, but so does an end closer to 0.")
    return right("That end depends on the length of the axis, which is why exporters write a huge one.")


def ten_columns(width: int) -> Feedback:
    patches = width // 3
    columns = (patches - 5) // 2 + 1
    if width < 18:
        return wrong("The model fails on a picture as narrow as that. Look at the strip under the slider.")
    if patches % 2:
        return wrong(f"That makes {patches} patches in a row, and the Concat fails on an odd number.")
    if columns < 10:
        return wrong(f"That width works, but the number of columns is only {columns}.")
    if width > 72:
        return wrong(f"That works and makes {columns} columns, but a narrower picture is enough.")
    return right("A width of 69 would give the Conv enough, but it does not get past the Concat.")


def first_difference(node: str) -> Feedback:
    if node == "/level/Div":
        return right("It divides by 1.74, the example's peak, where PyTorch divides by this clip's peak.")
    if node in ("/center/ReduceMean", "/center/Sub"):
        return wrong("The result of `center` has the same range as in PyTorch. Step further.")
    if node == "/project/Gemm":
        return wrong("Its result has the same range as that of `project` in PyTorch. Step further.")
    if node in ("/hidden/Gemm", "/squash/Tanh"):
        return wrong("Its result differs, but so did its input. Go back to where the input still agrees.")
    if node == "/head/Gemm":
        return wrong("That is where the report noticed the difference, which began several nodes earlier.")
    if node == "/level/Constant":
        return wrong("You have found the frozen number. Now give the node that uses it.")
    return wrong(_NO_SUCH_NODE)


def repaired_score(score: float) -> Feedback:
    if abs(score - 0.286) < 0.004:
        return right("PyTorch gives the same. The constant was 1 / length, frozen at a length of 4.")
    slips = {
        0.196: "That is the score after the automatic repair alone. The doubtful constant is still frozen.",
        0.25: "That is the frozen constant itself. Correct it, and then read the output.",
        0.143: "That is the right constant. Put it into the model, and then read the output.",
        -5.486: "You have set the constant to the length. It stands for 1 divided by the length.",
    }
    for slip, hint in slips.items():
        if abs(score - slip) < 0.004:
            return wrong(hint)
    size = "larger" if score < 0.286 else "smaller"
    return wrong(f"The largest score is {size}. The sentence has 7 tokens: did you use that in the constant?")


def attended_token(position: int) -> Feedback:
    if position == 3:
        return right("It gets a weight of 0.54. That token was fed three calls ago, and lives in the cache.")
    if position == 7:
        return wrong("Call 6 has 7 tokens, at the positions 0 to 6. Give a position and not a token's id.")
    if position not in range(7):
        return wrong("Call 6 sees only the positions 0 to 6. Check that you have opened that call.")
    slips = {
        4: "That is the position after the one with the largest weight. Positions count from 0.",
        6: "That is the new token itself. It gives more weight to one of the cached tokens.",
    }
    return wrong(slips.get(position, f"In call 6, position {position} has a weight below 0.1."))


def large_channel(channel: int) -> Feedback:
    if channel == 11:
        return right("That one channel sets the scale with which all 16 are rounded.")
    if channel in (382, -103, -104):
        return wrong("That is a number in the channel. The question is which channel holds it.")
    if channel not in range(16):
        return wrong("There are 16 channels, 0 to 15. They are the last axis, and the 24 tokens are axis 1.")
    if channel == 12:
        return wrong("That is the channel after the large one. Indices count from 0.")
    return wrong(f"Channel {channel} stays between -4 and 4. Plot the result of the LayerNormalization.")
