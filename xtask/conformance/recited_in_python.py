"""`recited_in_python.py MODEL TEMPLATE QUESTION [SCHEMA]` prints an answer's events, as `recited.c` does."""

import json
import sys

import kvern


def main(source: str, template: str, question: str, *schemas: str) -> None:
    tools = [{"name": "write", "description": "Writes.", "parameters": json.loads(it)} for it in schemas]
    model = kvern.Model(source, chat_template=template, threads=1)
    for event in model.stream(question, tools=tools, thinking=True, temperature=0, max_tokens=300):
        print(f"r{event.reasoning}\0t{event.text}", end="\0")
        if event.tool_call:
            print(f"c{event.tool_call.name}\0a{event.tool_call.arguments}", end="\0")


if __name__ == "__main__":
    main(*sys.argv[1:])
