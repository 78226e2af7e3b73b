"""smolagents' own E2B executor, with a model that follows a script. It prints the answer."""

from smolagents import ChatMessage, CodeAgent, Model

STEPS = ["import os\nx = 6\nprint(os.getcwd())", "final_answer(f'{x * 7} {os.getcwd()}')"]


class Scripted(Model):
    def generate(self, *_, **__):
        return ChatMessage("assistant", f"Thought: next.\n<code>\n{STEPS.pop(0)}\n</code>")


with CodeAgent([], Scripted(), executor_type="e2b", verbosity_level=0) as agent:
    print(agent.run("Multiply."))
