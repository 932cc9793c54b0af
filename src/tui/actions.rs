//! The one table of keys. Dispatch, the footer, help, the palette and the manual all come from it.

use super::state::{Move, Tab};

/// Where a key applies. Several are active at once, and the innermost that knows a key gets it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Context {
    Always,
    Browsing,
    Services,
    Lists,
    Grids,
    Records,
    Versions,
    Tables,
    Data,
    Timeline,
    Files,
    Query,
    Editor,
    Doctor,
    Confirmation,
    Input,
    Popup,
    Jobs,
}

impl Context {
    pub fn title(self) -> &'static str {
        match self {
            Self::Always => "Everywhere",
            Self::Browsing => "Browsing",
            Self::Services => "Changing the table",
            Self::Lists => "Lists and text",
            Self::Grids => "Grids",
            Self::Records => "A table's rows",
            Self::Versions => "Row history",
            Self::Doctor => "Doctor",
            Self::Tables => "Table tree",
            Self::Data => "Data",
            Self::Timeline => "Timeline",
            Self::Files => "Files",
            Self::Query => "Query",
            Self::Editor => "Query editor",
            Self::Confirmation => "Confirmation",
            Self::Input => "Dialogs and menus",
            Self::Popup => "Pop-ups",
            Self::Jobs => "Jobs panel",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Help,
    Palette,
    Interrupt,
    CancelJob,
    Quit,
    Refresh,
    Show(Tab),
    NextTab,
    PreviousTab,
    NextPane,
    PreviousPane,
    Zoom,
    Jobs,
    Go(Move),
    Left,
    Right,
    FirstColumn,
    LastColumn,
    Open,
    Back,
    Filter,
    Sort,
    Find,
    FindNext,
    FindPrevious,
    Copy,
    CopyRow,
    ViewRow,
    Export,
    Profile,
    RowHistory,
    KeyHistory,
    MetaColumns,
    ReadOptimized,
    TravelHere,
    TravelTo,
    Latest,
    Mark,
    Diff,
    DiffTimes,
    DeepCheck,
    RecentTables,
    OpenPath,
    Themes,
    Inspect,
    MetadataTable,
    Run,
    Complete,
    Older,
    Newer,
    History,
    ClearEditor,
    Edit,
    ExternalEditor,
    Confirm,
    Change(Change),
}

/// The actions that write to a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Import,
    Compact,
    ScheduleCompaction,
    RunCompactions,
    Cluster,
    Clean,
    Archive,
    Rollback,
    Unschedule,
    Savepoint,
    DeleteSavepoint,
    Restore,
    Repair,
    Sync,
    Upgrade,
}

#[derive(Debug)]
pub struct Binding {
    pub context: Context,
    /// An action without keys is reached through the palette.
    pub keys: Vec<String>,
    pub action: Action,
    /// Its word in the footer; empty if it has no place there.
    pub hint: &'static str,
    pub label: &'static str,
}

macro_rules! bindings {
    ($($context:ident { $($keys:literal $action:expr, $hint:literal $label:literal;)* })*) => {{
        use {Action::*, self::Change::*};
        let split = |keys: &str| keys.split_whitespace().map(String::from).collect();
        vec![$($(
            Binding { context: Context::$context, keys: split($keys), action: $action, hint: $hint, label: $label },
        )*)*]
    }};
}

pub fn default_bindings() -> Vec<Binding> {
    bindings! {
        Always {
            "F1" Help, "help" "Show the keys";
            "Ctrl-c" Interrupt, "" "Cancel running work; with none, go back or quit";
            "Ctrl-q" Quit, "" "Quit";
        }
        Browsing {
            "1" Show(Tab::Overview), "" "Go to Overview";
            "2" Show(Tab::Data), "" "Go to Data";
            "3" Show(Tab::Timeline), "" "Go to Timeline";
            "4" Show(Tab::Files), "" "Go to Files";
            "5" Show(Tab::Query), "" "Go to Query";
            "6" Show(Tab::Doctor), "" "Go to Doctor";
            "]" NextTab, "" "Next tab";
            "[" PreviousTab, "" "Previous tab";
            "Tab" NextPane, "pane" "Next pane";
            "Shift-Tab" PreviousPane, "" "Previous pane";
            "+" Zoom, "" "Enlarge the pane, or shrink it again";
            "Esc Backspace" Back, "" "Clear the search, filter or mark, or go back";
            "K H" KeyHistory, "key history" "Show the history of a key that you type";
            "D" DiffTimes, "" "Diff two times that you type";
            "T" TravelTo, "" "Travel to a time";
            "L" Latest, "latest" "Return to the latest state";
            "Ctrl-r" Refresh, "" "Refresh";
            "J" Jobs, "" "Show the jobs";
            "O" RecentTables, "" "Open a recent table";
            "" OpenPath, "" "Open a table by its path";
            "" Themes, "" "Try another theme";
            ":" Palette, "commands" "Find a command or a table";
            "?" Help, "help" "Show the keys";
            "q" Quit, "quit" "Quit";
        }
        Services {
            "c" Change(Compact), "compact" "Compact";
            "" Change(ScheduleCompaction), "" "Schedule a compaction only";
            "" Change(RunCompactions), "" "Run pending compactions";
            "C" Change(Cluster), "" "Cluster";
            "X" Change(Clean), "" "Clean";
            "A" Change(Archive), "" "Archive";
            "I" Change(Import), "import" "Import files";
            "" Change(Sync), "" "Sync to Hive";
            "" Change(Upgrade), "" "Upgrade the table version";
        }
        Lists {
            "j Down" Go(Move::Down), "" "Down";
            "k Up" Go(Move::Up), "" "Up";
            "Ctrl-d" Go(Move::HalfDown), "" "Half a page down";
            "Ctrl-u" Go(Move::HalfUp), "" "Half a page up";
            "PageDown Space" Go(Move::PageDown), "" "A page down";
            "PageUp" Go(Move::PageUp), "" "A page up";
            "g Home" Go(Move::First), "" "To the top";
            "G End" Go(Move::Last), "" "To the end";
            "n" FindNext, "next match" "Next match";
            "N" FindPrevious, "" "Previous match";
            "/" Filter, "filter" "Filter the rows";
            "s" Sort, "sort" "Sort; again for the other way";
            "f Ctrl-f" Find, "find" "Find text, keeping every row";
            "y" Copy, "" "Copy the selected value";
        }
        Grids {
            "Enter" Open, "open" "Open what the row links to, or show it in full";
            "v" ViewRow, "" "Show the row in full";
            "h Left" Left, "" "Previous column";
            "l Right" Right, "" "Next column";
            "0" FirstColumn, "" "First column";
            "$" LastColumn, "" "Last column";
            "Y" CopyRow, "" "Copy the row";
            "e" Export, "" "Export the rows to a file";
            "P" Profile, "" "Profile the columns: nulls, range, distinct values";
        }
        Records {
            "H" RowHistory, "row history" "Show every version of this row, and why it won or lost";
        }
        Versions {
            "Enter" Open, "go to commit" "Go to the commit that wrote this version";
            "d" Diff, "its diff" "Show all that this version's commit changed";
            "r" Change(Rollback), "roll it back" "Roll back this version's commit";
        }
        Tables {
            "Enter l Right" Open, "open" "Go into the table, or fold the folder";
        }
        Data {
            "P" Profile, "profile" "Profile the columns: nulls, range, distinct values";
            "m" MetaColumns, "meta" "Show or hide the meta columns";
            "o" ReadOptimized, "read-optimized" "Switch between snapshot and read-optimized";
        }
        Timeline {
            "Enter" Open, "open" "Go to the instant's files or details";
            "d" Diff, "diff" "Diff this commit against the one before, or against the mark";
            "r" Change(Rollback), "rollback" "Roll back this instant";
            "t" TravelHere, "travel" "Travel to this instant";
            "Space" Mark, "mark" "Mark this instant as one end of a diff";
            "p" Inspect, "plan" "Show the instant's plan and metadata";
            "e" Export, "" "Export the rows to a file";
            "u" Change(Unschedule), "unschedule" "Unschedule this plan";
            "b" Change(Savepoint), "" "Savepoint this commit";
            "B" Change(DeleteSavepoint), "" "Delete this savepoint";
            "R" Change(Restore), "restore" "Restore to this savepoint";
        }
        Files {
            "m" MetadataTable, "metadata table" "Open the metadata table";
        }
        Query {
            "F5 Ctrl-j Ctrl-Enter" Run, "run" "Run the statement at the cursor, or those selected";
            "Ctrl-o" History, "history" "Search the query history";
            "Ctrl-g" ExternalEditor, "$EDITOR" "Edit the query in your own editor";
            "i" Edit, "edit" "Edit the query";
        }
        Editor {
            "Tab Ctrl-Space" Complete, "complete" "Complete the word; without one, next pane";
            "Ctrl-p" Older, "" "Previous query in the history";
            "Ctrl-n" Newer, "" "Next query in the history";
            "Ctrl-l" ClearEditor, "" "Clear the editor";
            "Shift-Tab" PreviousPane, "" "Previous pane";
            "Esc" Back, "leave editor" "Leave the editor";
        }
        Doctor {
            "r" Change(Repair), "repair" "Preview this finding's repair";
            "d" DeepCheck, "deep check" "Check every key too, or stop doing so";
        }
        Confirmation {
            "y" Confirm, "confirm" "Confirm";
            "n Esc q" Back, "decline" "Decline";
        }
        Input {
            "Enter" Confirm, "accept" "Accept";
            "Tab Down Ctrl-n" Go(Move::Down), "next" "Next field or choice";
            "Shift-Tab Up Ctrl-p" Go(Move::Up), "" "Previous field or choice";
            "Esc" Back, "cancel" "Cancel";
        }
        Popup {
            "Esc q" Back, "close" "Clear the search or filter, or close";
            "?" Help, "help" "Show the keys";
        }
        Jobs {
            "y" Copy, "copy command" "Copy the job's command line";
            "x" CancelJob, "cancel job" "Cancel the job";
        }
    }
}
