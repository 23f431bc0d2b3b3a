#include "cli/tty/escape_filter.h"

#include <unistd.h>

#include <algorithm>
#include <memory>

#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::cli {
namespace {

constexpr char kEsc = '\x1b';
constexpr char kEnquiry = '\x05';  // Has the terminal type its answerback message.
constexpr char kCancel = '\x18';
constexpr std::string_view kReplacement = "\xef\xbf\xbd";
constexpr size_t kLongestSequence = 256;
constexpr size_t kLongestCommand = 8 * kKiB;
constexpr size_t kLongestImage = 16 * kMiB;

bool IsAmong(std::string_view word, std::string_view words) {
  return std::ranges::count(Split(words, ' '), word) > 0;
}

// What follows ESC: the cursor, the keypad, line sizes, and the character sets that draw boxes.
bool IsSafeEscape(std::string_view body) {
  if (body.size() == 1) return std::string_view("6789=>DEHMNOcno|}~").contains(body[0]);
  return body.size() == 2 && std::string_view("#()*+-./").contains(body[0]);
}

// What follows ESC [. The queries among these tell only what kind of terminal it is, and its size and cursor.
bool IsSafeControlSequence(std::string_view body) {
  const size_t end = body.find_first_not_of("0123456789:;<=>?");
  const std::string_view parameters = body.substr(0, end);
  const std::string_view function = body.substr(end);
  const std::string_view first = parameters.substr(0, parameters.find(';'));
  if (function == "t") return IsAmong(first, "14 16 18 22 23");
  if (function == "q") return parameters.starts_with('>');
  if (function == "h" || function == "l") {
    // Logging to a file, a Tektronix window, and pasting through the clipboard protocol.
    const auto modes = Split(parameters.substr(parameters.starts_with('?') ? 1 : 0), ';');
    return std::ranges::none_of(modes, [](std::string_view mode) {
      return IsAmong(mode.substr(std::min(mode.find_first_not_of('0'), mode.size())), "38 46 5522");
    });
  }
  if (function.size() == 1)
    return std::string_view("@ABCDEFGHIJKLMPSTXZ`abcdefgjkmnrsu").contains(function[0]);
  return function == " q" || function == " @" || function == " A" ||
         IsAmong(function, "!p $p \"q #{ #} '} '~");
}

// What follows ESC ].
bool IsSafeCommand(std::string_view body) {
  const std::string_view number = body.substr(0, body.find(';'));
  const std::string_view rest = body.substr(std::min(number.size() + 1, body.size()));
  if (number == "8") {  // A link. Other schemes start programs.
    const std::string target = Lowercase(rest.substr(rest.find(';') + 1));
    return target.empty() || IsAmong(target.substr(0, target.find(':')), "http https mailto file");
  }
  // A notification, or progress. ConEmu gives the other numbers to commands.
  if (number == "9")
    return rest.starts_with("4;") || (!rest.empty() && std::isdigit(static_cast<uint8_t>(rest[0])) == 0);
  if (number == "777") return rest.starts_with("notify;");
  // Setting the title, the colours, and the marks of a shell's prompt.
  return IsAmong(number, "0 1 2 4 10 11 12 104 110 111 112 133");
}

bool IsSixel(std::string_view string) {
  const size_t function = string.substr(0, kLongestSequence).find_first_not_of("0123456789;", 2);
  return string[1] == 'P' && function != std::string_view::npos && string[function] == 'q';
}

// The bytes of a character that starts so. Zero if none does.
size_t CharacterSize(uint8_t first) {
  if (first < 0xc2 || first > 0xf4) return 0;
  return first < 0xe0 ? 2 : 3 + (first < 0xf0 ? 0 : 1);
}

// The C1 controls start sequences too, and a lax terminal would also read them from an overlong form.
bool HidesControl(std::string_view character) {
  const auto second = static_cast<uint8_t>(character[1]);
  return ((character[0] == '\xc2' || character[0] == '\xe0') && second < 0xa0) ||
         (character[0] == '\xf0' && second < 0x90);
}

Task<> WriteFiltered(std::shared_ptr<EscapeFilter> filter, client::Sink sink, std::string_view bytes) {
  const std::string passed = filter->Feed(bytes);
  if (!passed.empty()) co_await sink(passed);
}

}  // namespace

void EscapeFilter::Enter(State state, char first) {
  state_ = state;
  pending_.assign(1, first);
  is_spoilt_ = false;
}

void EscapeFilter::TakeText(char byte, std::string& passed) {
  state_ = State::kText;
  const auto value = static_cast<uint8_t>(byte);
  if (byte == kEsc) {
    Enter(State::kEscape, byte);
  } else if (value < 0x80) {
    if (byte != kEnquiry) passed += byte;
  } else if (CharacterSize(value) > 0) {
    Enter(State::kCharacter, byte);
  } else {
    passed += kReplacement;
  }
}

void EscapeFilter::TakeCharacter(char byte, std::string& passed) {
  if ((static_cast<uint8_t>(byte) & 0xc0) != 0x80) {
    passed += kReplacement;
    TakeText(byte, passed);
  } else if (pending_.append(1, byte).size() == CharacterSize(pending_[0])) {
    passed += HidesControl(pending_) ? kReplacement : pending_;
    state_ = State::kText;
  }
}

void EscapeFilter::TakeSequence(char byte, std::string& passed) {
  if (byte < ' ' || byte > '~' || pending_.size() == kLongestSequence) {
    TakeText(byte, passed);
    return;
  }
  pending_ += byte;
  if (pending_.size() == 2 && std::string_view("[]P^_Xk").contains(byte)) {
    state_ = byte == '[' ? State::kControlSequence : State::kString;
  } else if (byte >= (state_ == State::kEscape ? '0' : '@')) {
    const std::string_view whole = pending_;
    if (state_ == State::kEscape ? IsSafeEscape(whole.substr(1)) : IsSafeControlSequence(whole.substr(2)))
      passed += whole;
    state_ = State::kText;
  }
}

void EscapeFilter::TakeString(char byte, std::string& passed) {
  const bool is_command = pending_[1] == ']';
  if (state_ == State::kStringEscape ? byte == '\\' : byte == '\a' && is_command) {
    // A title may be in any language, but the bytes in it must not end it early.
    const std::string_view body = std::string_view(pending_).substr(2);
    if (!is_spoilt_ && (is_command ? IsSafeCommand(body) && Printable(body) == body : IsSixel(pending_)))
      passed.append(pending_).append(byte == '\a' ? "\a" : "\x1b\\");
    state_ = State::kText;
  } else if (state_ == State::kStringEscape) {
    Enter(State::kEscape, kEsc);
    TakeSequence(byte, passed);
  } else if (byte == kEsc) {
    state_ = State::kStringEscape;
  } else if (byte == kCancel || (byte == '\n' && !IsSixel(pending_))) {
    TakeText(byte, passed);  // So that a stray start, as in a binary file, swallows only its line.
  } else {
    const bool fits = is_command ? pending_.size() < kLongestCommand
                                 : pending_.size() < kLongestImage &&
                                       (byte >= ' ' || byte == '\n' || byte == '\r') && byte <= '~';
    is_spoilt_ = is_spoilt_ || !fits;
    if (!is_spoilt_) pending_ += byte;
  }
}

std::string EscapeFilter::Feed(std::string_view piece) {
  std::string passed;
  passed.reserve(piece.size());
  for (const char byte : piece) {
    switch (state_) {
      case State::kText:
        TakeText(byte, passed);
        break;
      case State::kCharacter:
        TakeCharacter(byte, passed);
        break;
      case State::kEscape:
      case State::kControlSequence:
        TakeSequence(byte, passed);
        break;
      case State::kString:
      case State::kStringEscape:
        TakeString(byte, passed);
        break;
    }
  }
  return passed;
}

client::Sink SafeSinkTo(int fd) {
  client::Sink sink = client::SinkTo(fd);
  if (isatty(fd) == 0) return sink;
  return std::bind_front(WriteFiltered, std::make_shared<EscapeFilter>(), std::move(sink));
}

}  // namespace cordon::cli
