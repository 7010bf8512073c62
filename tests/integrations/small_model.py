"""A real chat model's replies: a conversation on each line of standard input, and its reply on standard output.

It runs in an environment of its own, which has PyTorch and Transformers.
"""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MOST_TOKENS = 24

torch.set_num_threads(1)  # so that equal conversations get equal replies
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
print(json.dumps("ready"), flush=True)

for line in sys.stdin:
    given = tokenizer.apply_chat_template(
        json.loads(line), add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    [tokens] = model.generate(**given, max_new_tokens=MOST_TOKENS, do_sample=False)
    print(json.dumps(tokenizer.decode(tokens[given["input_ids"].shape[1] :], skip_special_tokens=True)), flush=True)
