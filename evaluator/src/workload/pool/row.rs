//! A pool's row, whatever shape it had in the file.

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Message {
    pub role: String,
    /// A turn that only calls tools may have none.
    pub content: Option<String>,
    /// Its other fields, such as `tool_calls`, as a JSON object. Empty if it has none.
    pub details: String,
}

impl Message {
    pub fn new(role: &str, content: String) -> Self {
        Self {
            role: role.to_owned(),
            content: Some(content),
            details: String::new(),
        }
    }

    pub fn text(&self) -> &str {
        self.content.as_deref().unwrap_or_default()
    }

    /// Its content, and then any tool calls as JSON.
    pub fn as_plain_text(&self) -> String {
        match self.text() {
            text if !self.calls_tools() => text.to_owned(),
            "" => self.details.clone(),
            text => format!("{text}\n{}", self.details),
        }
    }

    pub fn calls_tools(&self) -> bool {
        // Within a JSON text these quotes would be escaped, so only a key can match.
        self.details.contains("\"tool_calls\":")
    }

    /// Puts its tool calls under a name that no template reads.
    pub fn hide_calls(&mut self) {
        self.details = self.details.replace("\"tool_calls\":", "\"hidden\":");
    }

    /// Chat templates refuse a conversation that opens with an answer, or with a call's result.
    pub fn can_open_a_conversation(&self) -> bool {
        self.role != "assistant" && !is_tool_result(&self.role)
    }
}

/// Whether a turn of this role gives the result of a tool call.
pub(super) fn is_tool_result(role: &str) -> bool {
    matches!(role, "tool" | "function" | "ipython")
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Row {
    /// Its place in the pool, from 0.
    pub number: u32,
    /// The turns before the user's last.
    pub history: Vec<Message>,
    /// The user's last turn.
    pub question: Message,
    /// The tool calls that the question led to, and their results.
    pub tool_turns: Vec<Message>,
    /// The tools on offer, as a JSON list. Empty if there are none.
    pub tools: String,
    /// As `tools`.
    pub documents: String,
    /// The stored answer to all of that. Empty unless the workload takes its lengths from answers.
    pub answer: String,
}

impl Row {
    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        let history = self.history.iter();
        history.chain([&self.question]).chain(&self.tool_turns)
    }

    /// Whether the turn that is to be answered holds nothing but white space.
    pub fn is_blank(&self) -> bool {
        self.question.text().trim().is_empty() && self.tool_turns.is_empty()
    }

    /// The place among its messages of the user's first.
    pub fn first_question(&self) -> usize {
        let earlier = self.history.iter().position(|turn| turn.role == "user");
        earlier.unwrap_or(self.history.len())
    }

    /// How many messages each request had when the conversation took place. One was sent wherever
    /// the assistant spoke next, and the last has them all.
    pub fn request_lengths(&self) -> Vec<usize> {
        let is_answer = Vec::from_iter(self.messages().map(|turn| turn.role == "assistant"));
        let later_places = self.first_question() + 1..is_answer.len();
        later_places
            .filter(|&place| is_answer[place] && !is_answer[place - 1])
            .chain([is_answer.len()])
            .collect()
    }
}
