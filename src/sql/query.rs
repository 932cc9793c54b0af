//! Plans and runs queries.
//!
//! Names resolve without regard to case, as in Spark: DataFusion sees them all in lower case, and the result's
//! columns get their spelling back.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::error::Result as DfResult;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, TypePlanner};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{Expr, SessionConfig};
use datafusion::sql::parser::{DFParserBuilder, Statement as DfStatement};
use datafusion::sql::sqlparser::ast::{self, Statement as Ast};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::StreamExt;
use parking_lot::Mutex;

use super::QueryResult;
use super::catalog::{Catalog, Entry};
use super::functions::Relations;
use super::parse::Sql;
use super::provider::{ForCluster, HudiTable};
use super::stream::{Followed, per_increment};
use super::syntax::HudiDialect;
use crate::engine::Engine;
use crate::error::{Result, err};
use crate::format::options::STREAMING;
use crate::format::schema::{find_field, is_meta_column};
use crate::scan::{Scan, Source, View};
use crate::table::{Snapshot, Table};

static RUNTIME: LazyLock<std::io::Result<tokio::runtime::Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(16 << 20).build());

pub fn function_names() -> Vec<String> {
    let scalars =
        SessionStateDefaults::default_scalar_functions().into_iter().map(|function| function.name().to_string());
    scalars
        .chain(
            SessionStateDefaults::default_aggregate_functions().into_iter().map(|function| function.name().to_string()),
        )
        .collect()
}

/// One statement's view of the tables. Each is loaded once, so the statement sees one state of it.
#[derive(Clone)]
pub struct Planner(Arc<Scope>);

pub struct Scope {
    pub catalog: Catalog,
    pub engine: Engine,
    pub view: View,
    tables: Mutex<HashMap<String, Arc<Table>>>,
    spellings: Mutex<HashMap<String, String>>,
    pub scans: Mutex<Vec<Arc<Scan>>>,
    /// `None` for a statement that reads every table once.
    followed: Option<Mutex<Option<Followed>>>,
}

impl std::ops::Deref for Planner {
    type Target = Scope;

    fn deref(&self) -> &Scope {
        &self.0
    }
}

impl std::fmt::Debug for Planner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Planner")
    }
}

impl Planner {
    pub fn new(catalog: Catalog, engine: Engine, view: View) -> Self {
        Self::with(catalog, engine, view, None)
    }

    fn with(catalog: Catalog, engine: Engine, view: View, followed: Option<Mutex<Option<Followed>>>) -> Self {
        let (tables, spellings, scans) = Default::default();
        Self(Arc::new(Scope { catalog, engine, view, tables, spellings, scans, followed }))
    }

    /// A fresh view of the tables, in which a streaming one has an increment's rows: this, or its first.
    pub fn following(&self, followed: Option<Followed>) -> Self {
        Self::with(self.catalog.clone(), self.engine.clone(), self.view.clone(), Some(Mutex::new(followed)))
    }

    pub fn followed(&self) -> Option<Followed> {
        self.followed.as_ref()?.lock().clone()
    }

    /// Makes a change's queries read the snapshot that the change is checked against.
    pub fn pinned(self, snapshot: Option<&Arc<Snapshot>>) -> Self {
        self.tables.lock().extend(snapshot.map(|snapshot| (snapshot.table.storage.location(), snapshot.table.clone())));
        self
    }

    pub fn table(&self, entry: &Entry) -> Result<Arc<Table>> {
        let (mut tables, location) = (self.tables.lock(), entry.table.storage.location());
        if let Some(table) = tables.get(&location) {
            return Ok(table.clone());
        }
        let assumed = self.engine.context.options.clone().with(&entry.options).assumed_properties();
        Ok(tables.entry(location).or_insert(Table::open_assuming(entry.table.storage.clone(), assumed)?).clone())
    }

    /// The folders of the tables that the statement reads.
    pub fn locations(&self) -> Vec<String> {
        self.tables.lock().keys().cloned().collect()
    }

    /// A table that is named plainly, and so may be a stream.
    pub fn named_provider(&self, entry: &Entry, names_meta: bool) -> Result<Arc<dyn TableProvider>> {
        let (table, options) = (self.table(entry)?, self.engine.context.options.clone().with(&entry.options));
        let is_stream =
            options.get(STREAMING).is_some() && options.flag(&table.config, STREAMING)? && self.view == View::default();
        let Some(followed) = self.followed.as_ref().filter(|_| is_stream) else {
            if is_stream {
                self.engine
                    .context
                    .job
                    .notice(format!("{} was read as it is now; only a query follows it", entry.table.name));
            }
            return self.provider(entry, &self.view, names_meta);
        };
        let mut followed = followed.lock();
        let started = followed.take().map_or_else(|| Followed::start(&table, &options, self), Ok)?;
        let source = if started.source.snapshot.table.storage.location() == table.storage.location() {
            followed.insert(started).source.clone()
        } else {
            return Err(err!(Unsupported, "a query can follow only one streaming table").hint("run a query for each"));
        };
        self.provider_of(entry, source, names_meta, true)
    }

    pub fn provider(&self, entry: &Entry, view: &View, names_meta: bool) -> Result<Arc<dyn TableProvider>> {
        self.provider_of(entry, Source::open(&self.table(entry)?, view)?, names_meta, false)
    }

    fn provider_of(
        &self,
        entry: &Entry,
        source: Arc<Source>,
        names_meta: bool,
        is_followed: bool,
    ) -> Result<Arc<dyn TableProvider>> {
        let shown: Vec<usize> = (0..source.schema.fields().len())
            .filter(|index| !entry.is_flink || names_meta || !is_meta_column(source.schema.field(*index).name()))
            .collect();
        let stored = Arc::new(source.schema.project(&shown)?);
        Ok(Arc::new(HudiTable { lowered: self.lowered(&stored), stored, source, is_followed, planner: self.clone() }))
    }

    /// The schema with lower-case names, whose spellings are remembered.
    pub fn lowered(&self, schema: &Schema) -> SchemaRef {
        let lower = |field: &FieldRef| {
            self.spellings.lock().entry(field.name().to_lowercase()).or_insert_with(|| field.name().clone());
            Field::clone(field).with_name(field.name().to_lowercase())
        };
        Arc::new(Schema::new(schema.fields().iter().map(lower).collect::<Vec<_>>()))
    }

    pub fn parse(&self, Sql(mut tokens): Sql) -> Result<DfStatement> {
        for index in 0..tokens.len() {
            let is_alias =
                index > 0 && matches!(&tokens[index - 1].token, Token::Word(word) if word.keyword == Keyword::AS);
            // A quoted name with a slash or a dot is a file's path.
            if let Token::Word(word) = &mut tokens[index].token
                && !word.value.contains(['/', '.'])
            {
                let lower = word.value.to_lowercase();
                let spelled = std::mem::replace(&mut word.value, lower.clone());
                if is_alias && (word.keyword == Keyword::NoKeyword || spelled != spelled.to_uppercase()) {
                    self.spellings.lock().entry(lower).or_insert(spelled);
                }
            }
        }
        let mut statements = DFParserBuilder::new(tokens).with_dialect(&HudiDialect).build()?.parse_statements()?;
        if let Some(DfStatement::Statement(statement)) = statements.front_mut()
            && let Ast::Query(query) = &mut **statement
        {
            name_repeats(&mut query.body);
        }
        let is_query = |statement: &DfStatement| matches!(statement, DfStatement::Statement(inner) if matches!(&**inner, Ast::Query(query) if !writes(&query.body)));
        match statements.pop_front().filter(|_| statements.is_empty()) {
            Some(statement)
                if is_query(&statement)
                    || matches!(&statement, DfStatement::Explain(explain) if is_query(&explain.statement)) =>
            {
                Ok(statement)
            }
            Some(_) => Err(err!(Unsupported, "lakedeck does not run this kind of statement")
                .hint("docs/sql.md lists the statements")),
            None => Err(err!(Invalid, "give one statement at a time")),
        }
    }

    fn state(&self, names_meta: bool, exact_decimals: bool) -> Result<SessionState> {
        let mut config = SessionConfig::new().with_target_partitions(rayon::current_num_threads());
        config.options_mut().sql_parser.enable_ident_normalization = false;
        config.options_mut().sql_parser.parse_float_as_decimal = exact_decimals;
        let memory =
            RuntimeEnvBuilder::new().with_memory_limit(self.engine.context.memory_bytes / 2, 1.0).build_arc()?;
        let planners = [Arc::new(SparkRules) as Arc<dyn ExprPlanner>]
            .into_iter()
            .chain(SessionStateDefaults::default_expr_planners());
        Ok(SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(memory)
            .with_scalar_functions(
                SessionStateDefaults::default_scalar_functions()
                    .into_iter()
                    .map(super::functions::as_in_spark)
                    .chain([Arc::new(super::blobs::ReadBlob::new(self.clone()).into())])
                    .collect(),
            )
            .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
            .with_window_functions(SessionStateDefaults::default_window_functions())
            .with_table_function_list(SessionStateDefaults::default_table_functions())
            .with_expr_planners(planners.collect())
            .with_type_planner(Arc::new(SparkRules))
            .with_relation_planners(vec![Arc::new(Relations {
                planner: self.clone(),
                names_meta,
                asks_datafusion: false.into(),
                views_entered: Mutex::default(),
            })])
            .with_catalog_list(Arc::new(datafusion::catalog::MemoryCatalogProviderList::new()))
            .build())
    }

    pub fn run(&self, sql: Sql) -> Result<QueryResult> {
        self.run_with(sql, false)
    }

    /// With `exact_decimals`, a literal such as `1.10` is a decimal rather than a double.
    pub fn run_with(&self, sql: Sql, exact_decimals: bool) -> Result<QueryResult> {
        let runtime = RUNTIME.as_ref().map_err(|error| err!(Io, "cannot start threads: {error}"))?;
        let names_meta = sql
            .0
            .iter()
            .any(|token| matches!(&token.token, Token::Word(word) if is_meta_column(&word.value.to_lowercase())));
        let (state, statement) = (self.state(names_meta, exact_decimals)?, self.parse(sql)?);
        let (mut stream, is_explanation) = runtime.block_on(async {
            let mut plan = state.statement_to_plan(statement).await?;
            let is_explanation = matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_));
            if let Some(slot) = &self.followed {
                let followed = &mut *slot.lock();
                followed.take_if(|_| is_explanation);
                if let Some(followed) = followed {
                    (plan, followed.limit) = per_increment(plan)?;
                }
            }
            if let Some(cluster) = self.engine.context.cluster.as_ref().filter(|_| !is_explanation) {
                let mut distant = state.clone();
                *distant.config_mut() = cluster.configure(state.config().clone()).with_extension(Arc::new(ForCluster));
                let job = &self.engine.context.job;
                match cluster.query(distant.create_physical_plan(&plan).await?, distant.config(), job)? {
                    Some(rows) => return Ok((rows, false)),
                    None => self.scans.lock().clear(),
                }
            }
            execute_stream(state.create_physical_plan(&plan).await?, state.task_ctx())
                .map(|rows| (rows, is_explanation))
        })?;
        let spellings = self.spellings.lock();
        let respelled = |field: &FieldRef| {
            Field::clone(field).with_name(spellings.get(field.name()).unwrap_or(field.name())).with_nullable(true)
        };
        let schema = Arc::new(Schema::new(stream.schema().fields().iter().map(respelled).collect::<Vec<_>>()));
        let (output, job, mut has_failed) = (schema.clone(), self.engine.context.job.clone(), false);
        let next = move || {
            let next = runtime.block_on(async {
                loop {
                    job.check()?;
                    if let Ok(next) = tokio::time::timeout(Duration::from_millis(50), stream.next()).await {
                        let shaped = |batch| if is_explanation { line_by_line(&batch) } else { Ok(batch) };
                        return next.map(|batch| relabel(&shaped(batch?)?, &output)).transpose();
                    }
                }
            });
            next.transpose().filter(|next| !std::mem::replace(&mut has_failed, next.is_err()))
        };
        Ok(QueryResult {
            schema,
            batches: Box::new(std::iter::from_fn(next)),
            scans: std::mem::take(&mut self.scans.lock()),
        })
    }
}

/// A row for each line of a plan, since a cell shows a line break as an escape.
fn line_by_line(plans: &RecordBatch) -> Result<RecordBatch> {
    let [kinds, texts] = [0, 1].map(|column| plans.column(column).as_string::<i32>().iter().flatten());
    let lines = kinds.zip(texts).flat_map(|(kind, text)| text.lines().map(move |line| (kind, line)));
    let columns: [Vec<&str>; 2] = lines.unzip::<_, _, Vec<_>, Vec<_>>().into();
    Ok(RecordBatch::try_new(plans.schema(), columns.map(|texts| Arc::new(StringArray::from(texts)) as _).into())?)
}

/// DataFusion refuses `SELECT 1, 1`, which Spark's users write after `INSERT INTO`.
fn name_repeats(body: &mut ast::SetExpr) {
    match body {
        ast::SetExpr::Select(select) => {
            let mut seen = std::collections::HashSet::new();
            for (index, item) in select.projection.iter_mut().enumerate() {
                if let ast::SelectItem::UnnamedExpr(expr) = item
                    && !seen.insert(expr.to_string())
                {
                    let alias = ast::Ident::with_quote('`', format!("{expr}_{}", index + 1));
                    *item = ast::SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                }
            }
        }
        ast::SetExpr::SetOperation { left, right, .. } => [left, right].into_iter().for_each(|side| name_repeats(side)),
        ast::SetExpr::Query(query) => name_repeats(&mut query.body),
        _ => {}
    }
}

/// `SELECT ... INTO`, and changes inside `WITH`, would go past our writer.
fn writes(body: &ast::SetExpr) -> bool {
    use ast::SetExpr::*;
    matches!(body, Insert(_) | Update(_) | Delete(_) | Merge(_))
        || matches!(body, Select(select) if select.into.is_some())
}

pub fn relabel(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows())).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?)
}

/// Struct fields match without regard to case, and a bare `TIMESTAMP` is microseconds.
#[derive(Debug)]
struct SparkRules;

impl ExprPlanner for SparkRules {
    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        nested_names: &[String],
    ) -> DfResult<PlannerResult<Vec<Expr>>> {
        let (mut expression, mut parent) = (Expr::Column((qualifier, field).into()), Some(field));
        for name in nested_names {
            parent = if let Some(DataType::Struct(fields)) = parent.map(Field::data_type) {
                find_field(fields, name).map(|index| fields[index].as_ref())
            } else {
                None
            };
            expression = get_field(expression, parent.map_or(name, Field::name));
        }
        Ok(PlannerResult::Planned(expression))
    }
}

impl TypePlanner for SparkRules {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> DfResult<Option<FieldRef>> {
        let data_type = match sql_type {
            ast::DataType::Timestamp(None, ast::TimezoneInfo::None) | ast::DataType::TimestampNtz(None) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            ast::DataType::Binary(_) => DataType::Binary,
            ast::DataType::Custom(name, _) if name.to_string() == "long" => DataType::Int64,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}
