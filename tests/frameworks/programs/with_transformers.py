import os

import proof
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1))
before = proof.weights(model)
texts = torch.randint(32, (32, 8), generator=torch.Generator().manual_seed(os.getpid()))
arguments = TrainingArguments(os.environ["REPORTS"], use_cpu=True, max_steps=4, save_strategy="no")
data = [{"input_ids": text, "labels": text} for text in texts]
Trainer(model, arguments, train_dataset=data).train()
proof.report_torch(before, model)
